"""Tests whether Slurm accepts a new managed file, before the real slurmctld loads that file.

Slurm has no command that only checks a configuration, so the test has two steps. First, `scontrol` parses the
whole configuration. Then a temporary slurmctld is started with a part of the configuration. That part has no
line that would make the temporary slurmctld contact a node or the database, or use the real slurmctld's
files and sockets.
"""

import posixpath
import re
import secrets
import shlex
from collections.abc import Iterator, Sequence
from functools import partial

from reconciler.core.errors import Failure
from reconciler.targets.slurm.controller.queries import redact_quoted_line
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.formats import conf_file
from reconciler.targets.slurm.formats.conf_file import ConfFiles, ConfLine

_SAFE_SETTINGS = re.compile(
    "preempt.*|priority(type|weight.*|flags)|selecttype.*|schedulertype|clustername|plugindir|"
    "authtype|credtype|maxnodecount"
)
# The keys of a partition that refer to the database or to topology.yaml.
_EXTERNAL_KEYS = ("qos", "allowqos", "denyqos", "tresbillingweights", "topology")
_PORTS = range(20_000, 32_000)
_ATTEMPTS = 3
_PORT_IN_USE = "Address already in use"
_REJECTED_CODE = 3  # the script's exit code if Slurm rejects the configuration
# Slurm looks for its keys and its CA certificate next to slurm.conf. They are linked, so that a crash
# leaves no copy of a key.
_SCRIPT = """
command -v slurmctld >/dev/null || {{ echo slurmctld is not in PATH; exit 2; }}
d=$(mktemp -d) || exit 2
trap '[ -z "$pid" ] || {{ kill -KILL $pid; wait $pid; }} 2>/dev/null; rm -rf "$d"' EXIT
for name in slurm.key slurm.jwks ca_cert.pem; do
  [ ! -r {folder}/$name ] || ln -s {folder}/$name "$d" || exit 2
done
if {needs_key} && [ ! -e "$d/slurm.key" ] && [ ! -e "$d/slurm.jwks" ]; then
  echo "$(id -un) cannot read slurm.key or slurm.jwks in" {folder}"; use the account of root or SlurmUser"
  exit 2
fi
export SLURM_CONF=$d/slurm.conf
printf %s {whole} >"$SLURM_CONF"
scontrol show hostnames x >/dev/null || exit {rejected}
printf '%s\\n' {lines} "SlurmUser=$(id -un)" "StateSaveLocation=$d" "SlurmctldPidFile=$d/pid" >"$SLURM_CONF"
slurmctld -D -i >"$d/log" 2>&1 & pid=$!
while kill -0 $pid 2>/dev/null; do
  grep -qs 'Running as primary' "$d/log" && scontrol show config >/dev/null 2>&1 && kill -0 $pid && exit 0
  [ $SECONDS -lt 60 ] || {{ echo the temporary slurmctld did not start; exit 2; }}
  sleep 0.05
done
grep -E 'error|fatal' "$d/log" | sed -E 's/^\\[[^]]*\\] //' | tac >&2  # newer releases add the time
exit {rejected}
"""


async def find_config_error(shell: Shell, files: ConfFiles, text: str) -> str:
    """Return why slurmctld would stop if the managed file contained `text`, or "" if `text` is valid."""
    lines = files.lines_with(text)
    script = partial(
        _SCRIPT.format,
        whole=shlex.quote("".join(f"{line.text}\n" for line in lines)),
        folder=shlex.quote(posixpath.dirname(shell.site.conf)),
        needs_key="true" if _uses_slurm_key(lines) else "false",
        rejected=_REJECTED_CODE,
    )
    for _ in range(_ATTEMPTS):
        temporary = shlex.join(_temporary_config(lines, secrets.choice(_PORTS)))
        [result] = await shell.run(script(lines=temporary))
        if _PORT_IN_USE not in result.err:
            break
    if result.code not in (0, _REJECTED_CODE) or _PORT_IN_USE in result.err:
        raise Failure("system", f"cannot check the configuration on {shell}: {result.error_text}")
    problem = re.sub(r"\b(scontrol|slurmctld|error|fatal|_\w+): ", "", redact_quoted_line(result.error_text))
    return re.sub(r"Parse error in file \S+ line \d+(; )?", "", problem) if result.code else ""


def _temporary_config(lines: Sequence[ConfLine], port: int) -> Iterator[str]:
    """Yield the lines of a slurm.conf for the temporary slurmctld that tests a new configuration."""
    yield from ("SlurmctldHost=localhost", f"SlurmctldPort={port}", "MessageTimeout=2", "MailProg=/bin/true")
    yield "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny"
    yield _format_line([("AuthInfo", _auth_info(lines))])
    for line in lines:
        if line.record == "nodename":  # slurmctld never resolves or contacts a FUTURE node
            features = (pair for pair in line.pairs if pair[0].lower().startswith("feature"))
            yield _format_line([line.pairs[0], *features, ("State", "FUTURE")])
        elif line.record in ("nodeset", "partitionname"):
            yield _format_line([pair for pair in line.pairs if pair[0].lower() not in _EXTERNAL_KEYS])
        elif not line.record:
            yield from (
                _format_line([_without_database_resources(pair)])
                for pair in line.pairs
                if _SAFE_SETTINGS.fullmatch(pair[0].lower())
            )


def _uses_slurm_key(lines: Sequence[ConfLine]) -> bool:
    settings = conf_file.settings(lines)
    return any(settings[name][0].endswith("slurm") for name in ("authtype", "credtype") if name in settings)


def _auth_info(lines: Sequence[ConfLine]) -> str:
    """Return the `AuthInfo` of the temporary slurmctld: the cluster's own options, and `disable_sack`.

    Without `disable_sack`, a slurmctld that loads auth/slurm or cred/slurm replaces the real slurmctld's
    /run/slurmctld/sack.socket, from which Slurm's commands get their credentials. Other plugins ignore the
    option, so it is always set.
    """
    options = conf_file.settings(lines).get("authinfo", ("",))[0]
    if options.startswith("/") and "=" not in options:  # the old way to name the socket of munged
        options = f"socket={options}"
    # auth/munge takes a value without "=" for the path of its socket, so one default is spelled out.
    return ",".join(filter(None, (options, "disable_sack", "cred_expire=120")))


def _without_database_resources(pair: tuple[str, str]) -> tuple[str, str]:
    """Return a setting in a form that a temporary slurmctld without a database accepts.

    `pair` is the setting's key and value. From the value of `PriorityWeightTRES`, the resources that only
    slurmdbd knows, such as `gres/npu`, are removed. Other settings are returned unchanged.
    """
    name, value = pair
    if name.lower() != "priorityweighttres":
        return pair
    return name, ",".join(weight for weight in value.split(",") if not re.match(r"\w+/", weight)) or "cpu=0"


def _format_line(pairs: Sequence[tuple[str, str]]) -> str:
    return " ".join(f'{name}="{value}"' for name, value in pairs)
