"""Describes the workload kinds. Each kind has one file, and an entry in `workloads/registry.py`."""
