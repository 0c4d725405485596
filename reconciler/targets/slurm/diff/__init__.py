"""Compares git with a Slurm cluster, and decides which changes are needed and safe.

This package does no I/O.
"""
