"""Gives git the credentials for a private repository.

A password is passed in an environment variable, so that the password never appears on a command line.
"""

import os
import shlex
from pathlib import Path
from urllib.parse import unquote

from reconciler.core.errors import Failure
from reconciler.desired.source import git_urls

_USER, _PASSWORD = "RECONCILER_GIT_USERNAME", "RECONCILER_GIT_PASSWORD"
# printf is a shell builtin, so no process has the password among its arguments.
_HELPER = (
    f"""!f() {{ test "$1" = get && printf 'username=%s\\npassword=%s\\n' "${_USER}" "${_PASSWORD}"; }}; f"""
)


def read_secret(name: str) -> str:
    """Return a secret that is configured through the environment.

    If the variable `<name>_FILE` is set, read the secret from that file. Otherwise, return the value of the
    variable `<name>`. The file is read on every call, so that a rotated secret takes effect.
    """
    file = os.environ.get(f"{name}_FILE")
    try:
        return Path(file).read_text(encoding="utf-8-sig").strip("\r\n") if file else os.environ.get(name, "")
    except (OSError, ValueError):
        raise Failure(
            "usage", f"cannot read {name}_FILE; set this variable to the path of a readable text file"
        ) from None


def git_environment(url: str) -> dict[str, str]:
    """Return the environment variables that git needs to fetch from `url`.

    The variables define a git remote named `source`, and provide the credentials for that remote.
    """
    scheme, _, rest = url.partition("://")
    ssh_command = _ssh_command()
    env = {"GIT_SSH_COMMAND": ssh_command} if ssh_command else {}
    if scheme.lower() not in ("http", "https"):
        return env | _config_variables([("remote.source.url", url)])
    public_url = git_urls.redact(url)
    credentials = rest.removesuffix(public_url.partition("://")[2]).removesuffix("@")
    user, _, password = map(unquote, credentials.partition(":"))
    password = password or read_secret(_PASSWORD)
    settings = [("remote.source.url", public_url)]
    # The credentials are for this host only, even if it redirects to another.
    scope = f"credential.{scheme}://{public_url.split('/')[2]}"
    if password or user:  # A user name without a password may be a token.
        env |= {_USER: user or os.environ.get(_USER) or "git", _PASSWORD: password}
        # An empty helper turns off the user's own helpers, which would store the password.
        settings.append((f"{scope}.helper", "") if password else (f"{scope}.username", user))
        settings.append((f"{scope}.helper", _HELPER))
    return env | _config_variables(settings)


def _ssh_command() -> str:
    """Return the ssh command for git, with the configured SSH key and known_hosts file.

    Return "" if neither RECONCILER_GIT_SSH_KEY nor RECONCILER_GIT_KNOWN_HOSTS is set.
    """
    options = []
    if key := os.environ.get("RECONCILER_GIT_SSH_KEY"):
        options += ["-i", str(Path(key).resolve()), "-o", "IdentitiesOnly=yes"]
    if hosts := os.environ.get("RECONCILER_GIT_KNOWN_HOSTS"):
        options += ["-o", f'UserKnownHostsFile="{Path(hosts).resolve()}"', "-o", "StrictHostKeyChecking=yes"]
    if not options:
        return ""
    return f"{os.environ.get('GIT_SSH_COMMAND', 'ssh')} -o BatchMode=yes {shlex.join(options)}"


def _config_variables(settings: list[tuple[str, str]]) -> dict[str, str]:
    """Return the `GIT_CONFIG_*` environment variables that pass `settings` to git.

    These variables are numbered. The new numbers follow those already in the environment, so that no existing
    setting is overwritten.
    """
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for slot, (key, value) in enumerate(settings, first):
        env |= {f"GIT_CONFIG_KEY_{slot}": key, f"GIT_CONFIG_VALUE_{slot}": value}
    return env
