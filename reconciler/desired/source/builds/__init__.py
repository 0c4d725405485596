"""Builds Kustomize folders and Helm charts by running the `kustomize` and `helm` programs."""
