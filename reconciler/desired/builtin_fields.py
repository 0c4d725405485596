"""Lists the valid fields of common Kubernetes kinds, so that validation works without an API server.

`builtin_fields.txt` has the fields of Kubernetes, generated from the API server's OpenAPI schema by
tests/desired/test_builtin_fields.py. Each line is `Type: field field=Type field={Type}`, where braces mark a
mapping whose values have that type.
"""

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


_FieldsByType = dict[str, dict[str, str]]
TypedPart = tuple[FieldPath, str, Json]  # a mapping's path in its object, its type's name, and the mapping


@cache
def fields_by_type() -> _FieldsByType:
    """Return the known fields of each API type, as `{type name: {field name: type of the field}}`.

    The type of a field is empty if the field has no known subfields. The type of a whole object is named
    after its apiVersion and kind, such as `apps/v1 Deployment`.
    """
    kubernetes = resources.files(__package__).joinpath("builtin_fields.txt").read_text(encoding="ascii")
    rows = (row.split(": ") for row in (kubernetes + _MINDCLUSTER).splitlines() if row)
    return {
        type_name: {field.partition("=")[0]: field.partition("=")[2] for field in fields.split()}
        for type_name, fields in rows
    }


def typed_parts(body: Json, *, leading_to: str | None = None) -> list[TypedPart]:
    """Return the parts of an object that have a known API type, such as its PodSpec and its Containers.

    Outer parts come first. If `leading_to` names a type, return only the parts that have that type or can
    contain a part of that type. This filter makes the search faster.
    """
    types = _types_leading_to(leading_to) if leading_to else fields_by_type()
    parts: list[TypedPart] = []
    _collect_parts(body, f"{body['apiVersion']} {body['kind']}", (), types, parts)
    return parts


def _collect_parts(
    value: Any, type_name: str, path: FieldPath, types: _FieldsByType, parts: list[TypedPart]
) -> None:
    if isinstance(value, list):
        for index, item in enumerate(value):
            _collect_parts(item, type_name, (*path, index), types, parts)
    elif not isinstance(value, dict):
        return
    elif type_name in types:
        parts.append((path, type_name, value))
        fields = types[type_name]
        for key, item in value.items():
            if field_type := fields.get(key):
                _collect_parts(item, field_type, (*path, key), types, parts)
    elif type_name.startswith("{"):
        for key, item in value.items():
            _collect_parts(item, type_name[1:-1], (*path, key), types, parts)


@cache
def _types_leading_to(target: str) -> _FieldsByType:
    """Return the entries of `fields_by_type()` that are needed to find the type `target` in an object.

    The result has only the types and fields that can contain a value of the type `target`, at any depth.
    """
    reduced: _FieldsByType = {target: {}}
    pending = [target]
    while pending:
        inner = pending.pop()
        spellings = (inner, f"{{{inner}}}")
        for outer, fields in fields_by_type().items():
            for field, field_type in fields.items():
                if field_type in spellings:
                    if outer not in reduced:
                        pending.append(outer)
                    reduced.setdefault(outer, {})[field] = field_type
    return reduced
