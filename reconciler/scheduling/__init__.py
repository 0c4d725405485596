"""The placement model: whether pods can be scheduled on nodes. It is pure."""
