"""Reads the health of chips and nodes. Each source has one file, and an entry in `cluster/registry.py`."""
