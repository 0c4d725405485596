"""The validation rules for a `SlurmCluster`. The rules need no access to Slurm.

To add a rule, write a file in `checks/` that defines a `Rule`, and list that `Rule` in
`registry.SLURM_RULES`. The checks that need the live cluster are in `diff/preconditions.py`.
"""
