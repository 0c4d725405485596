"""Renders a repository's documents as Kubernetes objects, without asking a cluster."""
