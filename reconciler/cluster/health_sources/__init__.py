"""One file for each health source. A new source also needs an entry in `cluster/registry.py`."""
