"""Decides what differs between git and the cluster, and what may be pruned. It is pure."""
