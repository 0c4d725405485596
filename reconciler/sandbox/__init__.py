"""Internal. A real control plane on loopback, with simulated Ascend nodes."""
