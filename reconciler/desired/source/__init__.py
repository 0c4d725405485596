"""Reads manifests from a working tree or from a git commit, and builds Kustomize folders and Helm charts."""
