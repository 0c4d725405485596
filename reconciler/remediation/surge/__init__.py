"""Decisions for a voluntary move that starts the replacement first. Kubernetes calls the extra pod a surge.

The old pod is *detached*: its owner changes from its ReplicaSet to its Deployment, and its labels stay. The
ReplicaSet then creates the replacement, while the old pod still serves, counts for its PodDisruptionBudget,
and would be deleted with the Deployment. It is evicted when the replacement is Ready. If the move cannot go
on, the pod is *handed back* to its ReplicaSet.
"""
