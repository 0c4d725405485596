"""sacctmgr. Its exit code does not tell "already so" from failure, so we read, write and read again."""

import shlex
from collections.abc import Container, Iterable, Iterator, Sequence

from reconciler.core.changes import Change, FieldChange
from reconciler.core.concurrency import for_each
from reconciler.core.errors import Failure
from reconciler.core.objects import Key
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.formats import value_formats
from reconciler.targets.slurm.items import ACCOUNT, QOS, USER, Values
from reconciler.targets.slurm.live_state import Association, Database

_OF_QOS = ("Priority", "Preempt", "MaxWall", "GrpTRES", "MaxJobsPerUser", "MaxTRESPerUser")
_OF_ASSOCIATIONS = ("Parent", "Fairshare", "MaxJobs", "QOS", "DefaultQOS", "MaxWall", "GrpTRES")
_OF_ACCOUNTS = ("Description", "Organization")
_AT_ONCE = 50  # each takes a good part of a second
_CLEARED = {"Parent": "root", "QOS": "", "Preempt": ""}


async def read_database(shell: Shell, cluster: str) -> Database:
    def show(what: str, *fields: str) -> str:
        columns = ",".join(fields).replace("Parent", "ParentName")
        return f"sacctmgr --noheader --parsable2 show {what} format={columns}"

    commands = (
        show("qos", "Name", *_OF_QOS),
        show("account", "Account", *_OF_ACCOUNTS),
        show("association woplimits", "Cluster", "Account", "User", "Partition", *_OF_ASSOCIATIONS),
        show(f"association onlydefaults cluster={shlex.quote(cluster)}", "User", "Account"),
    )
    answers = [answer for [answer] in await for_each(commands, shell.ask)]  # each spends its time waiting
    for answer in (each for each in answers if each.code):
        raise Failure("unreachable", f"slurmdbd does not answer {shell}: {answer.complaint}")
    qos, accounts, rows, defaults = ([row.split("|") for row in each.out.splitlines()] for each in answers)
    found: dict[Key, Values] = {items.key(QOS, name): _values(QOS, _OF_QOS, rest) for name, *rest in qos}
    described = {name: _values(ACCOUNT, _OF_ACCOUNTS, rest) for name, *rest in accounts}
    associations = [
        Association(row[0], row[1], row[2], row[3], _values(ACCOUNT, _OF_ASSOCIATIONS, row[4:]))
        for row in rows
    ]
    is_default = set(map(tuple, defaults))
    for each in (each for each in associations if each.cluster == cluster and not each.partition):
        if each.user:
            default = {"Default": "YES"} if (each.user, each.account) in is_default else {}
            found[items.key(USER, each.user, each.account)] = {**each.values, **default}
        else:
            found[items.key(ACCOUNT, each.account)] = {**each.values, **described.get(each.account, {})}
    return Database(found, associations)


async def write(shell: Shell, changes: Sequence[Change], cluster: str, before: Database) -> dict[Key, str]:
    """Gives the complaints."""
    shared = {each.account for each in before.associations if each.cluster != cluster}
    commands = [(change.key, each) for change in changes for each in _commands(change, cluster, shared)]
    complaints: dict[Key, str] = {}
    for start in range(0, len(commands), _AT_ONCE):
        keys, batch = zip(*commands[start : start + _AT_ONCE], strict=True)
        for key, answer in zip(keys, await shell.ask(*batch), strict=True):
            if answer.code or answer.err:  # it can refuse, and exit with 0
                complaints.setdefault(key, answer.complaint)
    return complaints


def _commands(change: Change, cluster: str, shared: Container[str]) -> Iterator[str]:
    key, fields = change.key, {each.label: each for each in change.fields}
    entity, where = key.kind.lower(), [f"name={key.name}"]
    on_cluster = [] if key.kind == QOS else [f"cluster={cluster}"]
    within = [*where, *on_cluster, *([f"account={key.namespace}"] if key.kind == USER else [])]
    if change.action == "delete":
        yield _sacctmgr(
            "delete", entity, "where", *(within if key.kind == USER or key.name in shared else where)
        )
        return
    if change.action == "create":
        _taken(fields, "Default")  # a new user's first account is that
        yield _sacctmgr("add", entity, *within, *_settings(key, fields.values()))
        return
    if described := _taken(fields, *_OF_ACCOUNTS):
        yield _sacctmgr("modify", entity, "where", *where, "set", *_settings(key, described))
    if _taken(fields, "Default"):
        yield _sacctmgr(
            "modify", entity, "where", *where, *on_cluster, "set", f"DefaultAccount={key.namespace}"
        )
    if fields:
        alone = ['partition=""'] if key.kind == USER else []
        yield _sacctmgr("modify", entity, "where", *within, *alone, "set", *_settings(key, fields.values()))


def _taken(fields: dict[str, FieldChange], *names: str) -> list[FieldChange]:
    return [fields.pop(name) for name in names if name in fields]


def _settings(key: Key, fields: Iterable[FieldChange]) -> Iterator[str]:
    for field in fields:
        name, value = field.label, field.after
        if "TRES" in name:  # sacctmgr merges it with what is there
            amounts = dict.fromkeys(value_formats.tres_of(field.before or ""), "-1") | value_formats.tres_of(
                value or ""
            )
            value = ",".join(f"{kind}={amount.upper()}" for kind, amount in amounts.items())
        elif value is None:
            value = key.name if name in _OF_ACCOUNTS else _CLEARED.get(name, "-1")
        yield f"{name}={value}"


def _sacctmgr(*words: str) -> str:
    return shlex.join(["sacctmgr", "--immediate", *words])


def _values(kind: str, names: Iterable[str], cells: Iterable[str]) -> Values:
    return items.normalised(kind, (pair for pair in zip(names, cells, strict=False) if pair[1]))
