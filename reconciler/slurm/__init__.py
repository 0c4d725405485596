"""Internal. Reads and changes a Slurm cluster through its own commands."""
