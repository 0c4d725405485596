"""Drains Slurm nodes that have faulty chips, and requeues the jobs that run on those nodes."""
