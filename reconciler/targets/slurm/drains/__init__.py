"""Drains Slurm nodes that have faulty chips, and requeues their jobs."""
