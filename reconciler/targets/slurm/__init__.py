"""Everything about Slurm and Vertex AI."""
