"""The workload kinds, one file for each. The rest of the program uses them through `WorkloadKind`."""
