"""The validation rules for a `SlurmCluster`, with one rule in each file.

Most of the mistakes that these rules find would make slurmctld exit.
"""
