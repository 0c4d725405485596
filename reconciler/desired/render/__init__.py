"""Turns a repository's YAML documents into Kubernetes objects. No cluster is contacted."""
