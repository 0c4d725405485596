"""Runs commands on the Slurm controller: queries, writes, locks and our stored state."""
