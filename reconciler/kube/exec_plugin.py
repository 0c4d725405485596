"""Runs a kubeconfig's `exec` credential plugin, as kubectl does."""

import atexit
import json
import math
import os
import signal
import ssl
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic.alias_generators import to_camel

from reconciler.core.errors import Failure
from reconciler.core.objects import Json
from reconciler.kube.errors import Unreachable
from reconciler.kube.logins import Login
from reconciler.kube.tls import TlsSettings

_TIMEOUT_SECONDS = 30
_TERMINAL_TIMEOUT_SECONDS = 300  # a person may have to log in
_STDIN, _STDERR = 0, 2
_CHECK_ADVICE = "check that kubectl works with this kubeconfig"


class PluginFailed(Unreachable):
    """The error that is raised when a plugin provides no credentials.

    A request cannot be sent then, so the daemon retries as it does while the cluster is unreachable.
    """

    def __init__(self, command: str, problem: str, advice: str = _CHECK_ADVICE) -> None:
        Failure.__init__(self, "kubeconfig", f"the credential plugin {command} {problem}; {advice}")


class _PluginStatus(BaseModel, alias_generator=to_camel, defer_build=True):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: AwareDatetime | None = None


class _PluginOutput(BaseModel, alias_generator=to_camel, defer_build=True):
    api_version: str
    status: _PluginStatus


@dataclass(frozen=True, repr=False)
class ExecPlugin:
    """A program that prints a token or a client certificate. Its arguments and output are never shown."""

    command: str
    arguments: list[str]
    variables: dict[str, str]
    api_version: str
    interactive_mode: str | None
    install_hint: str
    cluster: Json | None  # what the plugin is told about the cluster
    tls: TlsSettings

    @classmethod
    def of(cls, config: Json, kubeconfig: Path, cluster: Json, tls: TlsSettings) -> Self:
        """Create a plugin from the `exec` section `config` of the file `kubeconfig`."""
        command = config["command"]
        return cls(
            # A bare name is looked up in PATH.
            command=os.path.normpath(kubeconfig.absolute().parent / command)
            if os.sep in command
            else command,
            arguments=[str(argument) for argument in config.get("args") or []],
            variables={item["name"]: str(item.get("value", "")) for item in config.get("env") or []},
            api_version=config["apiVersion"],
            interactive_mode=config.get("interactiveMode"),
            install_hint=" ".join((config.get("installHint") or "").split()),
            cluster=cluster if config.get("provideClusterInfo") else None,
            tls=tls,
        )

    def log_in(self) -> Login:
        """Run the plugin, wait for it, and return the login that it prints."""
        status = self._parse(self._run())
        certificate, key = status.client_certificate_data, status.client_key_data
        token = (status.token or "").strip()
        if bool(certificate) != bool(key) or not (token or certificate):
            raise PluginFailed(self.command, "printed neither a token nor a certificate with its key")
        try:
            context = self.tls.context(f"{certificate}\n{key}".encode() if certificate else b"")
        except ssl.SSLError:
            raise PluginFailed(self.command, "printed a certificate or a key that is not valid") from None
        expiry = status.expiration_timestamp
        return Login(f"Bearer {token}" if token else "", context, expiry.timestamp() if expiry else math.inf)

    def _parse(self, printed: bytes) -> _PluginStatus:
        try:
            output = _PluginOutput.model_validate_json(printed)
        except ValidationError:
            raise PluginFailed(self.command, "did not print an ExecCredential in JSON") from None
        if output.api_version != self.api_version:
            raise PluginFailed(
                self.command,
                f"printed {output.api_version}, but the kubeconfig asks for {self.api_version}",
                "correct exec.apiVersion in the kubeconfig, or update the plugin",
            )
        return output.status

    def _run(self) -> bytes:
        has_terminal = os.isatty(_STDIN) or os.isatty(_STDERR)
        seconds = _TERMINAL_TIMEOUT_SECONDS if has_terminal else _TIMEOUT_SECONDS
        # In a session of its own, the plugin can be killed with its children, but cannot use the terminal.
        with self._start(own_session=not has_terminal) as process:

            def kill() -> None:
                with suppress(ProcessLookupError):
                    (os.kill if has_terminal else os.killpg)(process.pid, signal.SIGKILL)

            atexit.register(kill)  # the command may be interrupted while this thread waits
            try:
                printed = process.communicate(timeout=seconds)[0]
            except subprocess.TimeoutExpired:
                kill()
                raise PluginFailed(self.command, f"did not finish in {seconds}s") from None
            finally:
                atexit.unregister(kill)
        if process.returncode:
            raise PluginFailed(self.command, f"exited with code {process.returncode}")
        return printed

    def _start(self, *, own_session: bool) -> subprocess.Popen[bytes]:
        is_interactive = self.interactive_mode != "Never" and os.isatty(_STDIN)
        if self.interactive_mode == "Always" and not is_interactive:
            raise PluginFailed(
                self.command,
                "has interactiveMode: Always, but standard input is not a terminal",
                "run the command in a terminal, or use other credentials",
            )
        spec = {"interactive": is_interactive, **({"cluster": self.cluster} if self.cluster else {})}
        request = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        try:
            # Standard error is inherited, because a plugin prints its prompts there.
            return subprocess.Popen(
                [self.command, *self.arguments],
                env={
                    **os.environ,
                    **self.variables,
                    "KUBERNETES_EXEC_INFO": json.dumps(request, default=str),
                },
                stdin=None if is_interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                start_new_session=own_session,
            )
        except OSError as error:
            advice = self.install_hint or "install the plugin, or correct exec.command in the kubeconfig"
            raise PluginFailed(self.command, f"cannot be started ({error.strerror})", advice) from None
