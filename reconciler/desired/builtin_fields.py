"""The fields of the kinds that people write, for work that has no server to ask.

`builtin_fields.txt` has those of Kubernetes, from the API server's OpenAPI; a test holds the two together.
A line is `Type: field field=Type field={Type}`, where braces mark a mapping to that type.
"""

from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

from reconciler.core.objects import FieldPath, Json

_OBJECT = "apiVersion kind metadata=ObjectMeta status"
_MINDCLUSTER = f"""
batch.volcano.sh/v1alpha1 Job: {_OBJECT} spec=VcjobSpec
VcjobSpec: maxRetry minAvailable minSuccess plugins policies=VcjobPolicy priorityClassName queue \
runningEstimate schedulerName tasks=VcjobTask ttlSecondsAfterFinished volumes
VcjobPolicy: action event events exitCode timeout
VcjobTask: dependsOn maxRetry minAvailable name policies=VcjobPolicy replicas \
template=PodTemplateSpec topologyPolicy
scheduling.volcano.sh/v1beta1 Queue: {_OBJECT} spec=QueueSpec
QueueSpec: affinity capability deserved extendClusters guarantee parent reclaimable type weight
mindxdl.gitee.com/v1 AscendJob: {_OBJECT} spec=AcjobSpec
AcjobSpec: replicaSpecs={{AcjobRole}} runPolicy=AcjobRunPolicy schedulerName successPolicy
AcjobRole: replicas restartPolicy template=PodTemplateSpec
AcjobRunPolicy: activeDeadlineSeconds backoffLimit cleanPodPolicy \
schedulingPolicy=AcjobScheduling ttlSecondsAfterFinished
AcjobScheduling: minAvailable minResources priorityClass queue
"""


@cache
def types() -> dict[str, dict[str, str]]:
    """Each type's fields, each with its own type if it has fields too. A kind's type is `apiVersion Kind`."""
    text = (
        resources.files(__package__).joinpath("builtin_fields.txt").read_text(encoding="ascii") + _MINDCLUSTER
    )
    rows = (row.split(": ") for row in text.splitlines() if row)
    return {
        name: {each.partition("=")[0]: each.partition("=")[2] for each in fields.split()}
        for name, fields in rows
    }


def typed_parts(body: Json) -> Iterator[tuple[FieldPath, str, Json]]:
    """Every mapping in an object whose type is known, the outer ones first. They may be edited meanwhile."""
    return _parts(body, f"{body['apiVersion']} {body['kind']}", ())


def _parts(value: Any, name: str, path: FieldPath) -> Iterator[tuple[FieldPath, str, Json]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _parts(item, name, (*path, index))
    elif isinstance(value, dict) and name.startswith("{"):
        for key, item in value.items():
            yield from _parts(item, name[1:-1], (*path, key))
    elif isinstance(value, dict) and (fields := types().get(name)):
        yield path, name, value
        for key, item in list(value.items()):
            if inner := fields.get(key):
                yield from _parts(item, inner, (*path, key))
