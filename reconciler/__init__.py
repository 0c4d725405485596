"""A GitOps reconciler for Huawei Ascend NPU clusters.

Every module in this package is internal. The public surface is the `reconciler` command: see
docs/reference.md.
"""
