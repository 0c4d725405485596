"""The names of MindCluster flags and fields that more than one rule reads."""

PRESET_FLAG = "presetVirtualDevice"  # of the device plugin and Volcano: true for static vNPUs
GANG_FLAG = "enableGangScheduling"  # of the Ascend Operator
ACJOB_SCHEDULING_POLICY = ("spec", "runPolicy", "schedulingPolicy")
