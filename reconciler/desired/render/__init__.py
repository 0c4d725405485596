"""Internal. Pure: turns a repository's documents into Kubernetes objects."""
