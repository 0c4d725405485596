"""The sandbox: a real Kubernetes control plane on loopback, with simulated Ascend nodes.

`lifecycle` starts and stops the `supervisor` process, which runs the `control_plane` and the `simulator`.
"""
