"""Reads and writes QOS, accounts and users with sacctmgr.

The exit code of sacctmgr is the same for "nothing to change" and for a failure. So after a write, the caller
must read the database again to learn the result.
"""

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
from reconciler.targets.slurm.live_state import AccountingDatabase, SlurmAssociation

_QOS_FIELDS = ("Priority", "Preempt", "MaxWall", "GrpTRES", "MaxJobsPerUser", "MaxTRESPerUser", "Flags")
_ASSOCIATION_FIELDS = ("Parent", "Fairshare", "MaxJobs", "QOS", "DefaultQOS", "MaxWall", "GrpTRES")
_ACCOUNT_FIELDS = ("Description", "Organization")
_BATCH_SIZE = 50  # each command can take almost a second, and a batch must end within the shell's timeout
_RESET_VALUES = {"Parent": "root", "QOS": "", "Preempt": ""}  # most other fields are reset with -1


async def read_database(shell: Shell, cluster: str) -> AccountingDatabase:
    """Read the QOS, accounts and users from slurmdbd."""

    def show(entity: str, *fields: str) -> str:
        columns = ",".join(fields).replace("Parent", "ParentName")
        return f"sacctmgr --noheader --parsable2 show {entity} format={columns}"

    commands = (
        show("qos", "Name", *_QOS_FIELDS),
        show("account", "Account", *_ACCOUNT_FIELDS),
        show("association woplimits", "Cluster", "Account", "User", "Partition", *_ASSOCIATION_FIELDS),
        show(f"association onlydefaults cluster={shlex.quote(cluster)}", "User", "Account"),
    )
    # The commands run concurrently, because each spends most of its time waiting.
    results = [result for [result] in await for_each(commands, shell.run)]
    for result in results:
        if result.code:
            raise Failure("unreachable", f"cannot query slurmdbd from {shell}: {result.error_text}")
    qos_rows, account_rows, association_rows, default_rows = (
        [line.split("|") for line in result.out.splitlines()] for result in results
    )
    values_by_key: dict[Key, Values] = {
        items.key(QOS, name): _parse_values(QOS, _QOS_FIELDS, cells) for name, *cells in qos_rows
    }
    account_values = {name: _parse_values(ACCOUNT, _ACCOUNT_FIELDS, cells) for name, *cells in account_rows}
    associations = [
        SlurmAssociation(row[0], row[1], row[2], row[3], _parse_values(ACCOUNT, _ASSOCIATION_FIELDS, row[4:]))
        for row in association_rows
    ]
    default_accounts = {user: account for user, account in default_rows if user}
    for association in associations:
        if association.cluster != cluster or association.partition:
            continue
        values = dict(association.values)
        if not association.user:
            values.update(account_values.get(association.account, {}))
        elif default_accounts.get(association.user) == association.account:
            values["Default"] = "YES"
        values_by_key[association.key] = values
    return AccountingDatabase(values_by_key, associations, default_accounts)


async def write(
    shell: Shell, changes: Sequence[Change], cluster: str, before: AccountingDatabase
) -> dict[Key, str]:
    """Apply changes to QOS, accounts and users in order, and return the errors.

    The result maps the key of each QOS, account or user that had an error to sacctmgr's first error message.
    """
    shared_accounts = {
        association.account for association in before.associations if association.cluster != cluster
    }
    commands = [
        (change.key, command) for change in changes for command in _commands(change, cluster, shared_accounts)
    ]
    errors: dict[Key, str] = {}
    for start in range(0, len(commands), _BATCH_SIZE):
        keys, batch = zip(*commands[start : start + _BATCH_SIZE], strict=True)
        for key, result in zip(keys, await shell.run(*batch), strict=True):
            if result.code or result.err:  # sacctmgr can reject a command and still exit with 0
                errors.setdefault(key, result.error_text)
    return errors


def _commands(change: Change, cluster: str, shared_accounts: Container[str]) -> Iterator[str]:
    """Yield the sacctmgr commands that apply one change.

    `shared_accounts` are the accounts that other Slurm clusters also use. A shared account is deleted only
    from the Slurm cluster that `cluster` names.
    """
    key = change.key
    fields = {field.label: field for field in change.fields}
    entity = key.kind.lower()
    by_name = [f"name={key.name}"]
    on_cluster = [] if key.kind == QOS else [f"cluster={cluster}"]
    in_account = [f"account={key.namespace}"] if key.kind == USER else []
    by_association = [*by_name, *on_cluster, *in_account]
    if change.action == "delete":
        only_association = key.kind == USER or key.name in shared_accounts
        yield _sacctmgr("delete", entity, "where", *(by_association if only_association else by_name))
        return
    if change.action == "create":
        _pop_fields(fields, "Default")  # Slurm makes a new user's first account the default
        yield _sacctmgr("add", entity, *by_association, *_assignments(key, fields.values()))
        return
    if account_fields := _pop_fields(fields, *_ACCOUNT_FIELDS):
        yield _sacctmgr("modify", entity, "where", *by_name, "set", *_assignments(key, account_fields))
    if _pop_fields(fields, "Default"):
        yield _sacctmgr(
            "modify", entity, "where", *by_name, *on_cluster, "set", f"DefaultAccount={key.namespace}"
        )
    if fields:
        no_partition = ['partition=""'] if key.kind == USER else []
        assignments = _assignments(key, fields.values())
        yield _sacctmgr("modify", entity, "where", *by_association, *no_partition, "set", *assignments)


def _pop_fields(fields: dict[str, FieldChange], *names: str) -> list[FieldChange]:
    return [fields.pop(name) for name in names if name in fields]


def _assignments(key: Key, fields: Iterable[FieldChange]) -> Iterator[str]:
    """Yield the `Name=value` arguments of sacctmgr that set or reset fields of a QOS, account or user."""
    for field in fields:
        name, value = field.label, field.after
        if "TRES" in name:  # sacctmgr merges a list of resources with the old list, so reset the old ones
            amounts = dict.fromkeys(value_formats.parse_tres(field.before or ""), "-1")
            amounts |= value_formats.parse_tres(value or "")
            value = ",".join(f"{kind}={amount.upper()}" for kind, amount in amounts.items())
        elif value is None:
            value = key.name if name in _ACCOUNT_FIELDS else _RESET_VALUES.get(name, "-1")
        yield f"{name}={value}"


def _sacctmgr(*words: str) -> str:
    return shlex.join(["sacctmgr", "--immediate", *words])


def _parse_values(kind: str, names: Iterable[str], cells: Iterable[str]) -> Values:
    return items.normalize_values(
        kind, ((name, cell) for name, cell in zip(names, cells, strict=False) if cell)
    )
