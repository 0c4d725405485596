"""The sandbox: a real Kubernetes control plane on 127.0.0.1, with simulated Ascend nodes.

`lifecycle` starts and stops the `supervisor` process, which runs the `control_plane` and the `simulator`.
"""
