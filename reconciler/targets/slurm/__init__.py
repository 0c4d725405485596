"""The Slurm target: syncs a Slurm cluster to the `SlurmCluster` that git declares.

It also converts a `SlurmCluster` to and from the format of Vertex AI. Terms used in this package:

- The managed file is the one file that slurm.conf includes and that the reconciler writes.
- The managed folder is next to it, and contains the scripts, the locks and the stored state.
- An item is one unit that is compared and changed: a setting, a partition, the scripts of one phase, a QOS,
  an account, or a user in one account.
- A reload makes slurmctld load its files, either by `scontrol reconfigure` or by a restart.
"""
