"""Parses and writes the text formats of Slurm: slurm.conf, host lists and values."""
