"""Internal. Slurm's vocabulary: our kind for it, its file format, and what it tells of itself."""
