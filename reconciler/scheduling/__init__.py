"""The placement model, which predicts whether pods can be scheduled on nodes.

It only computes, and never calls the cluster.
"""
