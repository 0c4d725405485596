"""The kinds that the inventory stores for fault handling, besides NodePool."""

from reconciler.api.chip_policy import ChipPolicy
from reconciler.api.fault_policy import FaultPolicy
from reconciler.api.maintenance_plan import MaintenancePlan

Policy = FaultPolicy | ChipPolicy | MaintenancePlan
