"""The commands that a loop prints when its application was synced from another source."""

import asyncio
from types import SimpleNamespace

import pytest

from reconciler.daemon.source_advice import with_commands
from reconciler.desired.source.repository import Repository, SourceOptions
from reconciler.state.inventory import Origin
from reconciler.targets.source_check import OtherSource


@pytest.mark.parametrize("credentials", ["user:hunter2", "hunter2"], ids=["password", "token"])
def test_the_command_has_the_url_without_its_credentials(credentials, monkeypatch):
    async def no_leader(application):
        return None

    monkeypatch.delenv("HOSTNAME", raising=False)
    primary = SimpleNamespace(sync_leader=no_leader)
    targets = SimpleNamespace(client=object(), connections=[primary], primary=primary)
    repository = Repository(SourceOptions(f"https://{credentials}@example.com/cluster.git"))
    origins = (Origin(repository=name, paths=(".",)) for name in ("a", "b"))
    message = str(asyncio.run(with_commands(OtherSource("default", *origins), targets, repository)))
    assert "reconciler sync https://example.com/cluster.git --name=default --adopt" in message
    assert "hunter2" not in message
