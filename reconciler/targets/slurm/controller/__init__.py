"""Reads and changes Slurm by running commands on the Slurm controller.

This package also keeps the reconciler's locks, inventory and controls in files on that machine.
"""
