"""Internal. Reads manifests from a working tree or from git."""
