"""Renders a `SlurmCluster` into the settings, partitions, scripts and accounts that Slurm should have."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pydantic.alias_generators import to_camel

from reconciler.api.documents import Document
from reconciler.api.node_pool import NodePool
from reconciler.core.findings import Location
from reconciler.core.objects import Key, value_at
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import conf_file, hostlist
from reconciler.targets.slurm.items import DesiredSlurm, Item
from reconciler.targets.slurm.kind import SlurmCluster, SlurmClusterSpec, SlurmModel

_Locator = Callable[..., Location]
_Rendered = Iterator[tuple[Key, Item]]


def desired_slurm(document: Document, cluster: SlurmCluster, pools: Mapping[str, NodePool]) -> DesiredSlurm:
    """Render a `SlurmCluster` into the settings, partitions, scripts and accounts that Slurm should have.

    `document` is the YAML document that declares `cluster`. The document provides the line numbers for
    messages.
    """
    at = partial(_locate, document)
    spec = cluster.spec
    rendered = [
        *_settings(spec, at),
        *_scripts(spec, at),
        *_partitions(spec, pools, at),
        *_database_items(spec, at),
    ]
    return DesiredSlurm(cluster, dict(rendered), at)


def _locate(document: Document, *path: Any) -> Location:
    """Return the file and line of a field in the spec of a SlurmCluster.

    `path` names the field in snake_case. The field is also found if the document uses camelCase.
    """
    written_path: tuple[str | int, ...] = ("spec",)
    for step in path:
        is_written_so = isinstance(step, int) or value_at(document.body, (*written_path, step)) is not None
        written_path = (*written_path, step if is_written_so else to_camel(step))
    return document.at(*written_path)


def _item(model: SlurmModel, at: _Locator, **defaults: str) -> Item:
    """Return an `Item` with the values that `model` sets, under Slurm's field names.

    `defaults` provides values for fields that `model` does not set.
    """
    given = [(name, key) for name, key in model.slurm_keys() if getattr(model, name) is not None]
    values = {key.name: key.normalize(getattr(model, name)) for name, key in given}
    return Item(defaults | values, at(), {key.name: at(name) for name, key in given})


def _settings(spec: SlurmClusterSpec, at: _Locator) -> _Rendered:
    for section in ("accounting", "scheduling"):
        settings = _item(getattr(spec, section), partial(at, section))
        for name, value in settings.values.items():
            yield items.key(items.SETTING, name), Item({items.VALUE: value}, settings.at(name))


def _scripts(spec: SlurmClusterSpec, at: _Locator) -> _Rendered:
    for phase in items.PHASES:
        field = f"{phase.lower()}_bash_scripts"
        # A carriage return would make bash fail on every node.
        texts = {
            str(number): text.replace("\r\n", "\n") for number, text in enumerate(getattr(spec, field), 1)
        }
        if texts:
            sources = {number: at(field, int(number) - 1) for number in texts}
            wrapper = f"{conf_file.folder_of(conf_file.DEFAULT_FILE_NAME)}/{phase.lower()}"
            yield items.key(items.SCRIPTS, phase.lower()), Item(texts, at(field), sources)
            yield items.key(items.SETTING, phase), Item({items.VALUE: wrapper}, at(field))


def _partitions(spec: SlurmClusterSpec, pools: Mapping[str, NodePool], at: _Locator) -> _Rendered:
    # As in Vertex, the first partition is the default unless the spec names another one.
    default_first = sorted(spec.partitions, key=lambda partition: not partition.default)
    default_id = spec.default_partition_id or next((partition.id for partition in default_first), None)
    for index, partition in enumerate(spec.partitions):
        nodes = (
            node for pool in partition.node_pool_ids if pool in pools for node in pools[pool].spec.node_names
        )
        item = _item(
            partition,
            partial(at, "partitions", index),
            Nodes=hostlist.compress(nodes),
            Default="YES" if partition.id == default_id else "NO",
            State="UP",
        )
        sources = {**item.value_sources, "Nodes": at("partitions", index, "node_pool_ids")}
        yield items.key(items.PARTITION, partition.id), Item(item.values, item.source, sources)


def _database_items(spec: SlurmClusterSpec, at: _Locator) -> _Rendered:
    for index, qos in enumerate(spec.qos):
        yield items.key(items.QOS, qos.name.lower()), _item(qos, partial(at, "qos", index))
    for index, account in enumerate(spec.accounts):
        yield items.key(items.ACCOUNT, account.name.lower()), _item(account, partial(at, "accounts", index))
    for index, user in enumerate(spec.users):
        for position, name in enumerate(dict.fromkeys(map(str.lower, user.accounts))):
            default = {"Default": "YES"} if position == 0 else {}
            yield items.key(items.USER, user.name, name), _item(user, partial(at, "users", index), **default)
