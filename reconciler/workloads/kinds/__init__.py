"""One file for each workload kind. A new kind also needs an entry in `workloads/registry.py`."""
