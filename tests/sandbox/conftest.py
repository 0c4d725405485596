import pytest


@pytest.fixture
def sandbox(cli, cluster):
    return lambda *arguments: cli("sandbox", *arguments, "--dir", cluster.home.root)
