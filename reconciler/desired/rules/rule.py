"""`Rule`: the interface that every validation rule implements."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from reconciler.api.documents import Manifest
from reconciler.core import findings
from reconciler.core.findings import Finding, Location
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.workloads.declared import DeclaredWorkload

# The headings in docs/rules.md.
CHIPS = "Chips and vNPUs"
RESCHEDULING = "Rescheduling"
JOBS = "Jobs"
COMPONENTS = "Components"
MAINTENANCE = "Maintenance"
ANY_OBJECT = "Any object"


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """A validation rule: an id, a description for the docs, and the functions that do the checking.

    A rule sets at least one of `error_when` and `warning_when`, and at least one `check_` function. A check
    must depend only on its arguments, because the findings are cached. No API server has validated the
    objects yet, so a check must accept a value of any type in any field.

    Two rules can have the same id if they differ in `topic` or `waivable`.
    """

    id: str  # shown with each finding, and listed in `allow`
    topic: str  # the heading in docs/rules.md under which the rule is listed
    error_when: str = ""  # for the docs: when the rule reports an error; empty if it never does
    warning_when: str = ""  # for the docs: when the rule reports a warning; empty if it never does

    # Called for each object, and again only when that object changes.
    check_object: Callable[[Manifest], Iterable[Finding]] | None = None
    # Called for each MindCluster component, each NPU request to MindCluster, and each workload.
    # They are called again when the object or the context changes.
    check_component: Callable[[DeclaredComponent, RuleContext], Iterable[Finding]] | None = None
    check_request: Callable[[NPURequest, RuleContext], Iterable[Finding]] | None = None
    check_workload: Callable[[DeclaredWorkload, RuleContext], Iterable[Finding]] | None = None
    # Called once for every revision with the whole desired state. It is not cached, so it must be fast.
    check_repository: Callable[[Desired, RuleContext], Iterable[Finding]] | None = None

    # Whether `check_object` and `check_workload` also get the Jobs of maintenance steps and burn-in tests.
    checks_node_jobs: bool = False
    # Whether the errors of `check_workload` describe MindCluster's Volcano, and so can become warnings.
    assumes_mindcluster_volcano: bool = False
    # Whether `allow`, as an annotation or in reconciler.yaml, can waive the rule.
    waivable: bool = True
    # Returns the annotations that can waive the findings of `check_repository`.
    # The other checks use the annotations of the object that they check.
    waiver_annotations: Callable[[Desired], Mapping[str, str]] | None = None
    # Set this if an object's findings say that the repository lacks something. Findings with the same
    # message are then merged into one, and none is reported while any document is unreadable.
    once_per_repository: bool = False

    def error(self, message: str, source: Location | None) -> Finding:
        """Return an error finding that has this rule's id."""
        assert self.error_when, f"rule {self.id} reports an error, but does not set error_when"
        return findings.error(self.id, message, source)

    def warning(self, message: str, source: Location | None) -> Finding:
        """Return a warning finding that has this rule's id."""
        assert self.warning_when, f"rule {self.id} reports a warning, but does not set warning_when"
        return findings.warning(self.id, message, source)
