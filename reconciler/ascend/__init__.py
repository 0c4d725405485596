"""Facts about Huawei's Ascend products and MindCluster software: names, labels, flags and report formats.

Every name or string that the vendor defines is written only in this package.
"""
