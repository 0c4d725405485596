"""Access to the Kubernetes API: the client, informers, Leases, and the documents that we store there."""
