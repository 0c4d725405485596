import pytest

from tests.support.sync_windows import ALWAYS


@pytest.fixture
def set_windows(repo, cluster):
    return lambda *windows: repo.write(
        "reconciler.yaml", {"namespace": cluster.namespace, "syncWindows": list(windows)}
    )


@pytest.fixture
def frozen(cli, repo, set_windows):
    """Syncs the given objects, and then a commit that only begins a freeze. Returns that commit."""

    def freeze(*objects):
        repo.write("a.yaml", *objects).commit()
        cli("sync", repo).expect(0)
        commit = set_windows(ALWAYS).commit()
        cli("sync", repo).expect(0)
        return commit

    return freeze
