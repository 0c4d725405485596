"""Turns a git repository into the desired state.

The subpackage `source` reads the files, `render` turns them into Kubernetes objects, and `rules` validates
the objects.
"""
