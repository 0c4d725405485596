"""How git gets into a private repository. A password travels in the environment alone."""

import os
import shlex
from pathlib import Path
from urllib.parse import unquote

from reconciler.core.errors import Failure
from reconciler.desired.source import git_urls

_USER, _PASSWORD = "RECONCILER_GIT_USERNAME", "RECONCILER_GIT_PASSWORD"
# printf is the shell's own, so no process has the password among its arguments.
_HELPER = (
    f"""!f() {{ test "$1" = get && printf 'username=%s\\npassword=%s\\n' "${_USER}" "${_PASSWORD}"; }}; f"""
)


def secret(name: str) -> str:
    """A variable's value, or the content of the file that `NAME_FILE` names. That is read anew each time."""
    file = os.environ.get(f"{name}_FILE")
    try:
        return Path(file).read_text(encoding="utf-8-sig").strip("\r\n") if file else os.environ.get(name, "")
    except (OSError, ValueError):
        raise Failure("usage", f"cannot read {name}_FILE; check that it names a text file") from None


def git_environment(url: str) -> dict[str, str]:
    """Makes `source` the name of that remote."""
    scheme, _, rest = url.partition("://")
    env = {"GIT_SSH_COMMAND": command} if (command := _ssh_command()) else {}
    if scheme.lower() not in ("http", "https"):
        return env | _config([("remote.source.url", url)])
    bare = git_urls.redact(url)
    user, _, password = map(
        unquote, rest.removesuffix(bare.partition("://")[2]).removesuffix("@").partition(":")
    )
    password, settings = password or secret(_PASSWORD), [("remote.source.url", bare)]
    # Only for this host, whatever it redirects to.
    scope = f"credential.{scheme}://{bare.split('/')[2]}"
    if password or user:  # a lone user may be a token
        env |= {_USER: user or os.environ.get(_USER) or "git", _PASSWORD: password}
        # The empty one drops the user's own helpers, which would store it.
        settings += (
            [(f"{scope}.helper", ""), (f"{scope}.helper", _HELPER)]
            if password
            else [(f"{scope}.username", user), (f"{scope}.helper", _HELPER)]
        )
    return env | _config(settings)


def _ssh_command() -> str:
    key, hosts = os.environ.get("RECONCILER_GIT_SSH_KEY"), os.environ.get("RECONCILER_GIT_KNOWN_HOSTS")
    options = ["-i", str(Path(key).resolve()), "-o", "IdentitiesOnly=yes"] if key else []
    options += (
        ["-o", f'UserKnownHostsFile="{Path(hosts).resolve()}"', "-o", "StrictHostKeyChecking=yes"]
        if hosts
        else []
    )
    return (
        f"{os.environ.get('GIT_SSH_COMMAND', 'ssh')} -o BatchMode=yes {shlex.join(options)}"
        if options
        else ""
    )


def _config(settings: list[tuple[str, str]]) -> dict[str, str]:
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for slot, (key, value) in enumerate(settings, first):
        env |= {f"GIT_CONFIG_KEY_{slot}": key, f"GIT_CONFIG_VALUE_{slot}": value}
    return env
