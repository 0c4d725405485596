"""Rule `stack`: a pod must ask HAMi or Huawei Cloud for something that the stack can give it.

What HAMi rejects depends on its version and configuration, so those findings are warnings.
"""

from collections.abc import Iterator

from reconciler.api.node_pool import NodePool
from reconciler.ascend.hami import PAIRED_RESOURCE
from reconciler.ascend.stack_settings import HAMI_CORE, HAMI_MODE, HAMI_SOFT_SLICING
from reconciler.core.findings import Finding
from reconciler.core.objects import FieldPath, Json, dig
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import requested_shares, stack_for
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.workloads.chip_requests import npus_of
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    for template in workload.templates:
        pool = context.pool_of(template)
        if pool and pool.spec.effective_stack != "MindCluster":
            yield from _check_node_size(template, pool)
        for path, container in template.spec_items("containers"):
            yield from _check_shares(template, path, container)
            yield from _check_pairs(template, container)


def _check_node_size(template: PodTemplate, pool: NodePool) -> Iterator[Finding]:
    resource, chips = pool.spec.chip_resource, pool.spec.chips
    amount = template.npus[resource]
    if amount and stack_for(template, resource) == "HAMi":  # two containers can share a chip
        amount = max(
            npus_of(container).get(resource, 0) for _, container in template.spec_items("containers")
        )
    if amount > chips:
        message = (
            f"{template.manifest.key} asks for {amount} chips per pod, but a node of pool "
            f"{pool.metadata.name} has {chips}; ask for at most {chips}"
        )
        yield RULE.error(message, template.npu_request_location(resource))


def _check_pairs(template: PodTemplate, container: Json) -> Iterator[Finding]:
    amount = npus_of(container).get(PAIRED_RESOURCE, 0)
    if amount == 1 or amount % 2 == 0 or template.uses_volcano:  # HAMi's webhook turns 1 into 2
        return
    message = (
        f"{template.manifest.key} asks for {amount} of {PAIRED_RESOURCE}, but with `superPod: true`, which "
        f"is the default of its Helm chart, HAMi gives these chips only in pairs; ask for {amount + 1}"
    )
    yield RULE.warning(message, template.npu_request_location(PAIRED_RESOURCE))


def _check_shares(template: PodTemplate, path: FieldPath, container: Json) -> Iterator[Finding]:
    """Check a container's requests for the memory and the cores of HAMi's chips."""
    is_soft = template.annotations.get(HAMI_MODE) == HAMI_SOFT_SLICING
    add_mode = f"add the annotation `{HAMI_MODE}: {HAMI_SOFT_SLICING}` to the pod"
    for share, amount in requested_shares(container).items():
        resource = share.rpartition("-")[0]
        chips = npus_of(container).get(resource, 0)
        if amount == "0":
            continue
        if not chips:
            problem = f"but not for {resource}, so the container gets no chip; also ask for `{resource}: 1`"
        elif is_soft or template.uses_volcano:  # Volcano's pods do not pass through HAMi's webhook
            continue
        elif share.endswith(HAMI_CORE):
            problem = f"which HAMi accepts only with soft slicing; {add_mode}, or remove the request"
        elif chips > 1:
            problem = (
                f"with {chips} chips, but HAMi gives parts of several chips only with soft slicing; "
                f"{add_mode}, or remove the request to get whole chips"
            )
        else:
            continue
        bound = "limits" if dig(container, "resources", "limits", share) is not None else "requests"
        message = f"{template.manifest.key} asks for {share}, {problem}"
        yield RULE.warning(message, template.at(*path, "resources", bound, share))


RULE = Rule(
    id="stack",
    topic=CHIPS,
    error_when="A pod asks for more chips than a node of its HAMi or Huawei Cloud pool has",
    warning_when=(
        "HAMi would reject or ignore a request: `-memory` or `-core` without a chip; without soft slicing, "
        "`-core`, or `-memory` on several chips; or an odd number of Ascend910C chips other than 1"
    ),
    check_workload=check_workload,
)
