"""The ledger's records of planned work on nodes.

A procedure takes nodes through phases, a few nodes at a time. It is a MaintenancePlan, the rollout of a
component's DaemonSet, or the return to service of a released chip or of a node that was under maintenance.
"""

from typing import Literal

from reconciler.state.records import Record, added_field

RETURN_TO_SERVICE = "return to service"  # the id of that procedure, which has no `ProcedureStatus`

# A MaintenancePlan starts at `draining`, a rollout at `replacing`, and a return to service at `checking`.
Phase = Literal["draining", "steps", "replacing", "checking", "burn-in", "soaking", "reopening"]
ProcedureState = Literal["running", "waiting", "failed", "done", "removed"]


class JobRun(Record):
    """One run of a step or of the burn-in test. It is recorded before the Job is created."""

    namespace: str
    name: str
    step: str = ""  # empty for the burn-in test
    started_at: float
    timeout: float
    was_seen: bool = False  # the Job has existed, so it is never created again
    failed_at: float | None = None  # when the reconciler saw that the Job had failed
    may_retry: bool = False  # `resume` was run after this run failed
    # These are set for a step that reboots the node, and say how the node was before.
    reboots: bool = False
    boot_id: str = ""
    ready_changed_at: float | None = None
    # These are set for the burn-in test.
    chip_requests: dict[str, int] = {}  # by resource name; if empty, the template's own requests apply
    chips: tuple[str, ...] = ()  # the chips that it gets; empty if they are unknown
    is_whole_node: bool = False  # it gets every chip of the node
    are_chips_certain: bool = True  # False while the kubelet could choose other chips

    @property
    def log_command(self) -> str:
        """The command that prints the Job's log."""
        return f"kubectl logs --namespace {self.namespace} --all-containers job/{self.name}"


class DrainReport(Record):
    """What another scheduler's target has seen of a node that planned work has tainted."""

    at: float
    waiting_for: str = ""  # empty if that scheduler has no job on the node, and starts none


class SchedulerOutage(Record):
    """Why another scheduler has a node out of service."""

    reason: str
    allows_start: bool = False  # the reconciler has drained it for a fault or a hold
    is_for_planned_work: bool = False
    is_brief: bool = False  # it ends with nobody's help once that work has ended


class SchedulerReport(Record):
    """What another scheduler's target has seen of all its nodes."""

    at: float
    problem: str = ""  # why that scheduler cannot be read
    outages: dict[str, SchedulerOutage] = {}  # by node
    busy_nodes: tuple[str, ...] = ()


class NodeProgress(Record):
    """How far one node has come in one procedure."""

    procedure: str  # the procedure's id
    version: str = ""
    node: str
    taint: str = ""  # the key of the taint that keeps new pods off the node meanwhile
    started_at: float
    phase: Phase
    since: float  # when the phase began
    stuck_at: float | None = None  # when this phase first had a problem that waiting does not fix
    is_paused: bool = False  # the phase's time limit starts again when the pause ends
    reason: str = ""  # what the node waits for, why it has failed, or how the procedure ended
    has_failed: bool = False  # the procedure is stopped until `resume` or a new version
    is_cancelled: bool = False  # the node returns to service without being done
    ended_at: float | None = None
    tainted_at: float | None = None  # since when the reconciler has seen the taint
    other_scheduler: DrainReport | None = added_field(None)
    finished_steps: tuple[str, ...] = ()
    job: JobRun | None = None
    runs: int = 0  # how many Jobs were started
    old_pod_uid: str = ""  # the pod that a rollout replaces
    # What the checks require.
    expected_chips: int = 0
    was_monitored: bool = False
    # The date of the health report that the node had after its last Job or restart, or before its reboot.
    outdated_report: float | None = None
    fresh_from: float | None = None  # that report is fresh after all if its date is not before this
    released_chips: tuple[str, ...] = ()
    burn_in_result: str = ""  # set when the test has passed; says which chips were tested
    tested_chips: tuple[str, ...] = ()  # by that test; empty if they are not known for certain

    @property
    def is_rollout(self) -> bool:
        """Whether the procedure is a rollout, which taints no node."""
        return not self.taint

    @property
    def has_chips(self) -> bool:
        return bool(self.expected_chips or self.was_monitored)

    @property
    def keeps_taint(self) -> bool:
        """Whether the node has to keep the taint."""
        return bool(self.taint) and self.phase != "reopening"


class ProcedureStatus(Record):
    """The progress of a MaintenancePlan or a rollout as a whole."""

    id: str
    kind: Literal["MaintenancePlan", "DaemonSet"]
    application: str
    namespace: str = ""  # of a DaemonSet
    name: str
    version: str  # for a DaemonSet, the generation of its pod template
    state: ProcedureState
    reason: str = ""
    total: int  # the number of its nodes
    done: int
    node_versions: dict[str, str] = {}  # for a MaintenancePlan: the version that each node has been through
    # Looking for a node that can be drained is slow in a large cluster, so the search is made in parts.
    search_from: int = 0
    search_at: float = 0
    other_scheduler: SchedulerReport | None = added_field(None)

    @property
    def title(self) -> str:
        """The text that names the procedure in messages."""
        if self.kind == "DaemonSet":
            return f"the rollout of DaemonSet {self.namespace}/{self.name}"
        return f"MaintenancePlan {self.name}"
