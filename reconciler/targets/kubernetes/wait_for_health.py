"""`sync --wait`: the health of everything that is declared, once it has settled or the time is up."""

from reconciler.kube.client import Client
from reconciler.targets.kubernetes.health_reader import gather_health
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.kubernetes.waits import Halt, Patience
from reconciler.targets.outcome import Outcome


async def await_health(client: Client, plan: Plan, patience: Patience, outcome: Outcome) -> None:
    objects = [(step.manifest.api_version, step.key) for step in plan.steps]
    held_back = {change.key for change in plan.changes if change.result != "done"}
    try:
        if not plan.cut_short:
            await patience.until_healthy(
                client, plan.desired.name, (each for each in objects if each[1] not in held_back)
            )
    except Halt as halt:
        outcome.findings.append(halt.finding(plan.source_of(halt.key)))
    outcome.health = await gather_health(client, plan.desired.name, objects)
