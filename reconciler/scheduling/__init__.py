"""The placement model, which predicts whether pods can be scheduled on nodes.

This package only computes, and never calls the cluster.
"""
