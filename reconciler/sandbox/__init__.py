"""The sandbox: a real Kubernetes control plane on 127.0.0.1, with simulated Ascend nodes.

The module `lifecycle` starts and stops a supervisor process (module `supervisor`). The supervisor runs the
control plane (module `control_plane`) and the simulated components (module `simulator`).
"""
