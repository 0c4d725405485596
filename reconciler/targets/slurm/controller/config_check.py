"""Tries a candidate for our file, since Slurm has no flag that only checks.

A client parses all of slurm.conf with it. Then a scratch controller starts on a few of its lines: those
that can neither reach a node, nor the database, nor the real daemon's files.
"""

import re
import secrets
import shlex
from collections.abc import Iterator, Sequence

from reconciler.core.errors import Failure
from reconciler.targets.slurm.controller.queries import unquoted
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.formats.conf_file import Files, Line

_HARMLESS = re.compile(
    "preempt.*|priority(type|weight.*|flags)|selecttype.*|schedulertype|clustername|plugindir|"
    "authtype|authinfo|credtype|maxnodecount"
)
_IN_THE_DATABASE = ("qos", "allowqos", "denyqos", "tresbillingweights")
_PORTS, _ATTEMPTS = range(20_000, 32_000), 3
_REFUSED, _TAKEN = 3, "Address already in use"
_SCRIPT = """
command -v slurmctld >/dev/null || {{ echo there is no slurmctld there; exit 2; }}
d=$(mktemp -d) || exit 2
trap '[ -z "$pid" ] || {{ kill -KILL $pid; wait $pid; }} 2>/dev/null; rm -rf "$d"' EXIT
export SLURM_CONF=$d/slurm.conf
printf %s {whole} >"$SLURM_CONF"
scontrol show hostnames x >/dev/null || exit {refused}
printf '%s\\n' {scratch} "SlurmUser=$(id -un)" "StateSaveLocation=$d" "SlurmctldPidFile=$d/pid" >"$SLURM_CONF"
slurmctld -D -i >"$d/log" 2>&1 & pid=$!
while kill -0 $pid 2>/dev/null; do
  grep -qs 'Running as primary' "$d/log" && scontrol show config >/dev/null 2>&1 && kill -0 $pid && exit 0
  [ $SECONDS -lt 60 ] || {{ echo the scratch controller did not start; exit 2; }}
  sleep 0.05
done
grep -E 'error|fatal' "$d/log" | tac >&2
exit {refused}
"""


async def objection(shell: Shell, files: Files, text: str) -> str:
    """Why slurmctld would not survive it; empty if it would."""
    lines = files.whole(text)
    whole = shlex.quote("".join(f"{each.text}\n" for each in lines))
    for _ in range(_ATTEMPTS):
        scratch = shlex.join(_scratch(lines, secrets.choice(_PORTS)))
        [answer] = await shell.ask(_SCRIPT.format(whole=whole, scratch=scratch, refused=_REFUSED))
        if _TAKEN not in answer.err:
            break
    if answer.code not in (0, _REFUSED) or _TAKEN in answer.err:
        raise Failure("system", f"cannot try the configuration on {shell}: {answer.complaint}")
    complaint = re.sub(r"\b(scontrol|slurmctld|error|fatal|_\w+): ", "", unquoted(answer.complaint))
    return re.sub(r"Parse error in file \S+ line \d+(; )?", "", complaint) if answer.code else ""


def _scratch(lines: Sequence[Line], port: int) -> Iterator[str]:
    yield from ("SlurmctldHost=localhost", f"SlurmctldPort={port}", "MessageTimeout=2", "MailProg=/bin/true")
    yield "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny"
    for line in lines:
        if line.record == "nodename":  # a future node is never looked up or called
            features = (pair for pair in line.pairs if pair[0].lower().startswith("feature"))
            yield _joined([line.pairs[0], *features, ("State", "FUTURE")])
        elif line.record in ("nodeset", "partitionname"):
            yield _joined([pair for pair in line.pairs if pair[0].lower() not in _IN_THE_DATABASE])
        elif not line.record:
            yield from (
                _joined([_untracked(each)]) for each in line.pairs if _HARMLESS.fullmatch(each[0].lower())
            )


def _untracked(pair: tuple[str, str]) -> tuple[str, str]:
    """With no database it knows no resource such as gres/npu."""
    if pair[0].lower() != "priorityweighttres":
        return pair
    return pair[0], ",".join(each for each in pair[1].split(",") if not re.match(r"\w+/", each)) or "cpu=0"


def _joined(pairs: Sequence[tuple[str, str]]) -> str:
    return " ".join(f'{name}="{value}"' for name, value in pairs)
