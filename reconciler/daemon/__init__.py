"""The daemon that `reconciler run` starts.

The daemon has the sync loop, the fault loop, metrics, notifications and the status page.
"""
