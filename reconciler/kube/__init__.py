"""Access to the Kubernetes API: the client, informers, Leases, and the reconciler's stored state."""
