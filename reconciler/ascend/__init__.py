"""Facts about Huawei's Ascend products and MindCluster software: names, labels, flags and report formats.

Each of the vendor's strings is defined once, here.
"""
