"""A `SlurmCluster` as the items that Slurm is to have."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pydantic.alias_generators import to_camel

from reconciler.api.documents import Document
from reconciler.api.kinds import NodePool
from reconciler.core.findings import Location
from reconciler.core.objects import Key, value_at
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import conf_file, hostlist
from reconciler.targets.slurm.items import DesiredSlurm, Item
from reconciler.targets.slurm.kind import Part, SlurmCluster, SlurmClusterSpec

_At = Callable[..., Location]
_Rendered = Iterator[tuple[Key, Item]]


def desired_slurm(document: Document, cluster: SlurmCluster, pools: Mapping[str, NodePool]) -> DesiredSlurm:
    at, spec = partial(_locate, document), cluster.spec
    found = [*_settings(spec, at), *_scripts(spec, at), *_partitions(spec, pools, at), *_accounting(spec, at)]
    return DesiredSlurm(cluster, dict(found), at)


def _locate(document: Document, *path: Any) -> Location:
    spelt: tuple[str | int, ...] = ("spec",)
    for step in path:
        as_given = isinstance(step, int) or value_at(document.body, (*spelt, step)) is not None
        spelt = (*spelt, step if as_given else to_camel(step))
    return document.at(*spelt)


def _item(part: Part, at: _At, **more: str) -> Item:
    given = [(name, mark) for name, mark in part.marks() if getattr(part, name) is not None]
    values = {mark.key: mark.form(getattr(part, name)) for name, mark in given}
    return Item(more | values, at(), {mark.key: at(name) for name, mark in given})


def _settings(spec: SlurmClusterSpec, at: _At) -> _Rendered:
    for section in ("accounting", "scheduling"):
        whole = _item(getattr(spec, section), partial(at, section))
        for name, value in whole.values.items():
            yield items.key(items.SETTING, name), Item({items.VALUE: value}, whole.at(name))


def _scripts(spec: SlurmClusterSpec, at: _At) -> _Rendered:
    for phase in items.PHASES:
        field = f"{phase.lower()}_bash_scripts"
        # With a carriage return, bash would fail on every node.
        texts = {str(n): each.replace("\r\n", "\n") for n, each in enumerate(getattr(spec, field), 1)}
        if texts:
            places = {number: at(field, int(number) - 1) for number in texts}
            wrapper = f"{conf_file.folder_of(conf_file.INCLUDE)}/{phase.lower()}"
            yield items.key(items.SCRIPTS, phase.lower()), Item(texts, at(field), places)
            yield items.key(items.SETTING, phase), Item({items.VALUE: wrapper}, at(field))


def _partitions(spec: SlurmClusterSpec, pools: Mapping[str, NodePool], at: _At) -> _Rendered:
    # As on Vertex, the first is the default unless another is named.
    ranked = sorted(spec.partitions, key=lambda each: not each.default)
    default = spec.default_partition_id or next((each.id for each in ranked), None)
    for index, each in enumerate(spec.partitions):
        nodes = (node for pool in each.node_pool_ids if pool in pools for node in pools[pool].spec.node_names)
        item = _item(
            each,
            partial(at, "partitions", index),
            Nodes=hostlist.compressed(nodes),
            Default="YES" if each.id == default else "NO",
            State="UP",
        )
        places = {**item.places, "Nodes": at("partitions", index, "node_pool_ids")}
        yield items.key(items.PARTITION, each.id), Item(item.values, item.source, places)


def _accounting(spec: SlurmClusterSpec, at: _At) -> _Rendered:
    for index, qos in enumerate(spec.qos):
        yield items.key(items.QOS, qos.name.lower()), _item(qos, partial(at, "qos", index))
    for index, account in enumerate(spec.accounts):
        yield items.key(items.ACCOUNT, account.name.lower()), _item(account, partial(at, "accounts", index))
    for index, user in enumerate(spec.users):
        for rank, name in enumerate(dict.fromkeys(map(str.lower, user.accounts))):
            default = {} if rank else {"Default": "YES"}
            yield items.key(items.USER, user.name, name), _item(user, partial(at, "users", index), **default)
