"""Describes the kinds of workload, such as Deployment and Job.

Each kind has one file in `kinds/`. The rest of the program uses a kind through the class `WorkloadKind`.
"""
