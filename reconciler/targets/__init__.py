"""The targets (Kubernetes and Slurm), and the code for planning and applying that all targets share."""
