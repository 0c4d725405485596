"""Whether a Deployment's rolling update can take its next step, while its old pods hold their chips."""

import math
from dataclasses import replace

from reconciler.capacity.needs import Demand
from reconciler.capacity.packing import Packing
from reconciler.capacity.revised import Revised
from reconciler.capacity.tenancy import Tenancy
from reconciler.spec.objects import DEPLOYMENT, dig
from reconciler.spec.review import Problem

_FIX = "set maxSurge: 0 and maxUnavailable: 1, or free some chips"


def stall(workload: Revised, tenancy: Tenancy) -> Problem | None:
    old = tenancy.placed(workload.key)
    steps = _steps(workload) if old or workload.before else None
    demand = (
        next((each for each in tenancy.demands if each.key == workload.key and each.judged), None)
        if steps
        else None
    )
    if demand is None or steps is None:
        return None
    (surge, unavailable), need = steps, demand.need
    # A gang starts only whole, so what the unavailable ones free is not enough for it.
    first = min(surge, demand.pods) if workload.is_gang else int(not unavailable)
    olds = old or [pod for pod, _ in workload.before]
    reusable = all(
        all(pod.requests.get(name, 0) >= amount for name, amount in need.pod.requests.items())
        and (
            pod.node in tenancy.places and not tenancy.places[pod.node].refusal(need)
            if pod.node
            else pod.node_selector == need.pod.node_selector
        )
        for pod in olds
    )
    wanted = first if reusable else demand.pods
    if not wanted:
        return None
    others = [each for each in tenancy.demands if each.key != workload.key]
    places = dict(tenancy.places)
    for pod in (each for each in old if each.node in places):
        places[pod.node] = replace(places[pod.node], pods=(*places[pod.node].pods, pod))
    # With no cluster, it is not known where the old pods are.
    others += [
        Demand(tenancy.need_of(pod, workload.key), number, workload.key)
        for pod, number in workload.before
        if not old
    ]

    def beside_the_old(pods: int) -> Packing:
        return Packing(places.values(), [*others, demand._replace(pods=pods)])

    if beside_the_old(wanted).is_sure(need):
        return None
    certain = not unavailable and beside_the_old(1).is_overbooked(need)
    why = (
        "its surge pod has no free chips"
        if certain
        else "its new pods may find no chips while the old ones hold theirs"
    )
    assert workload.manifest
    message = f"the rolling update of {workload.key} {'will' if certain else 'may'} stall: {why}"
    fix = _FIX if first else "use the strategy Recreate, or free some chips"
    return Problem(
        "stalled", workload.key, certain, f"{message}; {fix}", workload.manifest.at("spec", "strategy")
    )


def _steps(workload: Revised) -> tuple[int, int] | None:
    """Its surge and its unavailable pods, if it rolls."""
    rolls = (
        workload.key.group_kind == DEPLOYMENT
        and workload.restarts
        and workload.change
        and workload.change.action == "update"
    )
    strategy = dig(workload.manifest.body, "spec", "strategy") if workload.manifest else None
    if not rolls or dig(strategy, "type") == "Recreate":
        return None

    def amount(field: str) -> float:
        text = str(given if (given := dig(strategy, "rollingUpdate", field)) is not None else "25%")
        number = int(digits) if (digits := text.removesuffix("%")).isdecimal() else 0
        return number * workload.replicas / 100 if text.endswith("%") else number

    surge, unavailable = math.ceil(amount("maxSurge")), math.floor(amount("maxUnavailable"))
    return surge, unavailable or int(not surge)
