"""Internal. What is to change in a Slurm cluster."""
