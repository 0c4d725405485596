"""Renders a MindCluster component, such as ClusterD, as Kubernetes objects.

Rendering starts from a base manifest, which is built in or comes from the vendor. The settings in the
component's `spec` are then patched into that manifest.
"""
