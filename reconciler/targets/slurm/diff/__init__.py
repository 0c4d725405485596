"""Compares git with a Slurm cluster, and decides which changes are needed and safe. It does no I/O."""
