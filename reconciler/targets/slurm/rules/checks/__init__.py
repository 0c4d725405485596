"""One file for each id of a Slurm rule. Most of the mistakes that they find would stop slurmctld."""
