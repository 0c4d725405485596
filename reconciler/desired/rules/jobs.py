"""Rules about the shape of jobs. Their controllers refuse a wrong one with an Event at most."""

import re
from collections import Counter
from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import OPERATOR
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import ACJOB, DEPLOYMENT, STATEFUL_SET, VCJOB, Key, dig, items_of
from reconciler.core.wording import count, suggestion
from reconciler.desired.rules.context import Context, requests_of
from reconciler.desired.rules.required_components import GANG
from reconciler.workloads.declared import OPERATED, DeclaredWorkload

_SCHEDULING = ("spec", "runPolicy", "schedulingPolicy")


def size(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    manifest = workload.manifest
    for template in workload.templates if workload.kind == ACJOB or requests_of(workload) else ():
        if not 0 <= template.replicas <= vendor.MOST_REPLICAS:
            message = (
                f"{manifest.key} has {template.replicas} replicas; "
                f"MindCluster takes 0 to {vendor.MOST_REPLICAS:,}"
            )
            yield error("replicas", message, manifest.at(*template.replicas_path))
            return
    path = (*_SCHEDULING, "minAvailable") if workload.kind == ACJOB else ("spec", "minAvailable")
    gang, total = dig(manifest.body, *path), sum(template.replicas for template in workload.templates)
    if workload.is_job and type(gang) is int and gang > total:
        message = (
            f"{manifest.key} waits for {gang} pods and has {total}, so it never starts; "
            f"set minAvailable to at most {total}"
        )
        yield error("replicas", message, manifest.at(*path))


def pods(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    for template in workload.templates:
        for path, container in template.listed("containers") if workload.is_job else ():
            if not container.get("image"):
                yield error("schema", "this container has no image; add one", template.at(*path))
        if workload.kind in (DEPLOYMENT, STATEFUL_SET) and dig(
            template.body, "spec", "restartPolicy"
        ) not in (None, "", "Always"):
            message = f"the pods of a {workload.manifest.key.kind} always restart; remove restartPolicy"
            yield error("schema", message, template.at("spec", "restartPolicy"))


def name(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    key, at = workload.manifest.key, workload.manifest.at
    for kind in OPERATED[: OPERATED.index(workload.kind)] if workload.needs_its_name else ():
        if (other := Key(*kind, key.namespace, key.name)) in context.keys:
            lacks = "pods" if workload.kind == ACJOB else "RankTable"
            yield error(
                "job-name",
                f"the Operator takes {key} for {other}, so it gets no {lacks}; rename one",
                at("metadata", "name"),
            )
    leader = next(
        (each.role for each in workload.templates if each.role in vendor.ACJOB_LEADERS.values()), ""
    )
    service = f"{key.name}-{leader.lower()}-0"
    if workload.kind == ACJOB and leader and not re.fullmatch("[a-z][-a-z0-9]{0,62}", service):
        fix = (
            "begin the name with a letter, use no dot, "
            f"and keep it to {63 - len(service) + len(key.name)} characters"
        )
        yield error(
            "job-name",
            f"the Operator cannot make the Service {service}, so {key} gets no pods; {fix}",
            at("metadata", "name"),
        )


def acjob(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    if workload.kind != ACJOB:
        return
    manifest, labels = workload.manifest, workload.own_labels
    framework = labels.get(vendor.FRAMEWORK)
    if framework in vendor.ACJOB_LEADERS:
        yield from _roles(workload, framework)
    else:
        problem = "an unknown" if framework else "no"
        message = (
            f"{manifest.key} has {problem} label {vendor.FRAMEWORK}; "
            f"{suggestion(framework or '', vendor.ACJOB_LEADERS)}"
        )
        yield error("acjob", message, manifest.at("metadata", "labels", vendor.FRAMEWORK))
    for template in workload.templates:
        containers = template.listed("containers")
        if all(container.get("name") != vendor.ACJOB_CONTAINER for _, container in containers):
            message = (
                f"the Operator needs a container named {vendor.ACJOB_CONTAINER} in each role; "
                "rename the main one"
            )
            yield error("acjob", message, template.at("spec", "containers", 0, "name"))
    if dig(manifest.body, "spec", "successPolicy") not in (None, "", "AllWorkers"):
        yield error(
            "acjob",
            'successPolicy must be AllWorkers or ""; set one of those',
            manifest.at("spec", "successPolicy"),
        )
    gangs = all(each.value(GANG) is not False for each in context.components.of(OPERATOR))
    if gangs and isinstance(policy := dig(manifest.body, *_SCHEDULING), dict) and not policy.get("queue"):
        yield error(
            "acjob",
            "the Operator needs a queue in a schedulingPolicy; add queue: default",
            manifest.at(*_SCHEDULING),
        )
    if vendor.SCALING_RULE in labels and not labels.keys() >= {vendor.SCALING_GROUP, vendor.JOB_ID}:
        message = (
            f"a job that is scaled by rule needs the labels {vendor.SCALING_GROUP} and {vendor.JOB_ID}; "
            "add them"
        )
        yield error("acjob", message, workload.at_label(vendor.SCALING_RULE))


def vcjob(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    if workload.kind != VCJOB:
        return
    manifest, spec = workload.manifest, workload.manifest.body.get("spec")
    names = Counter[str]()
    for template in workload.templates:
        names[template.role] += 1
        if names[template.role] == 2:
            message = f"two tasks are named {template.role}, and their pods would be too; rename one"
            yield error("duplicate", message, manifest.at(*template.path[:-1], "name"))
    holders = [
        (("spec",), spec),
        *((("spec", "tasks", index), task) for index, task in items_of(dig(spec, "tasks"))),
    ]
    restarts = (
        (*path, "policies", index)
        for path, holder in holders
        for index, policy in items_of(dig(holder, "policies"))
        if policy.get("action") == "RestartJob"
    )
    limit, restart = dig(spec, "maxRetry"), next(restarts, None)
    if restart and requests_of(workload) and limit in (None, 0, 1):
        fatal = f"so the first RestartJob ends {manifest.key}; set it to 3 for two restarts"
        if limit is None:
            yield error(
                "max-retry",
                f"MindCluster's Volcano gives maxRetry no default, {fatal}",
                manifest.at(*restart),
            )
        else:
            yield warning("max-retry", f"maxRetry is {limit}, {fatal}", manifest.at("spec", "maxRetry"))


def distributed_inference(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    manifest, labels, several = workload.manifest, workload.labels, workload.npu_pods > 1
    marked = labels.get(vendor.DISTRIBUTED) == "true"
    gang = dig(manifest.body, "spec", "minAvailable") if workload.kind == VCJOB else 2
    shares_a_table = workload.has_rank_table and isinstance(gang, int) and gang > 1
    request = next(iter(requests_of(workload)), None)
    if request is None or not (marked or (several and (workload.kind == ACJOB or shares_a_table))):
        return
    rule, product = "distributed-inference", context.product_of(request.template)
    where, cards = request.template.at_npus(request.resource), request.chip_type != "Ascend910"
    if request.chip_type == "Ascend310" or (product and not product.has_rank_table):
        message = (
            f"{manifest.key} is distributed, and its cards have no RankTable; "
            "run it on 300I Duo, A2 or A3 servers"
        )
        yield error(rule, message, where)
    elif workload.kind != ACJOB and (cards or marked):
        yield error(
            rule,
            f"{manifest.key} is distributed inference, which MindCluster runs only as an acjob; make it one",
            where,
        )
    elif workload.kind != ACJOB and (
        product.inference if product else request.template.node_selector.get(vendor.SERVER_USAGE) == "infer"
    ):
        message = f"{manifest.key} is distributed over inference servers; unless it trains, make it an acjob"
        yield warning(rule, message, where)
    elif marked and several and labels.get(vendor.DUO) == "true":
        message = (
            f"Volcano takes a Duo job labelled {vendor.DISTRIBUTED} only as one pod, "
            f"not {count(workload.npu_pods, 'pod')}; remove the label, or the other pods"
        )
        yield error(rule, message, workload.at_label(vendor.DISTRIBUTED))


def _roles(workload: DeclaredWorkload, framework: str) -> Iterator[Finding]:
    manifest, leader = workload.manifest, vendor.ACJOB_LEADERS[framework]
    roles = {template.role: template for template in workload.templates}
    strangers = [role for role in roles if role not in (leader, vendor.ACJOB_WORKER)]
    for role in strangers:
        message = f"a {framework} job has no role {role}; name it {leader} or {vendor.ACJOB_WORKER}"
        yield error("acjob", message, manifest.at("spec", "replicaSpecs", role))
    chips = sum(template.replicas * template.npus.total() for template in workload.templates)
    if leader in roles and roles[leader].replicas != 1:
        message = f"a job has exactly one {leader}; set its replicas to 1, and make the rest Workers"
        yield error("acjob", message, manifest.at(*roles[leader].replicas_path))
    elif leader not in roles and not strangers and not (framework == "mindspore" and roles and chips <= 1):
        yield error(
            "acjob",
            f"{manifest.key} has no {leader}; add that role, with 1 replica",
            manifest.at("spec", "replicaSpecs"),
        )
