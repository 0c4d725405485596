"""The cached clone of a URL."""

import random
import shutil
import subprocess

import pytest

from reconciler.core.errors import Failure
from reconciler.desired.source.repository import Repository, SourceOptions
from tests.support.objects import config_map

NAMES = [f"c{number}" for number in range(40)]


@pytest.fixture
def source(repo):
    pick = random.Random(1)
    repo.write("apps/a.yaml", *(config_map(name, key=pick.randbytes(2000).hex()) for name in NAMES)).commit()
    source = Repository(SourceOptions(repo.url))
    source.read()
    return source


@pytest.fixture
def cache(source, tmp_path):
    [folder] = (tmp_path / "cache/npu-reconciler/git").iterdir()
    return folder


def objects(cache):
    """The object files, smallest first."""
    return sorted(cache.glob("objects/??/*"), key=lambda file: file.stat().st_size)


def truncate(files, share):
    for file in files:
        file.chmod(0o644)
        file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])


def pack(cache):
    """Pack the objects, and return the files of the pack, the index first."""
    subprocess.run(["git", "--git-dir", cache, "repack", "-adq"], check=True)
    return [*cache.glob("objects/pack/*.idx"), *cache.glob("objects/pack/*.pack")]


def names(revision):
    assert revision.findings == ()
    return [document.body["metadata"]["name"] for document in revision.documents]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda cache: (cache / "refs/reconciler/default.lock").touch(), id="stale ref lock"),
        pytest.param(lambda cache: (cache / "refs/reconciler/default").write_text(""), id="empty ref"),
        pytest.param(lambda cache: (cache / "HEAD").write_text(""), id="empty HEAD"),
        pytest.param(lambda cache: (cache / "config").write_text("[broken"), id="invalid config"),
        pytest.param(lambda cache: truncate(objects(cache), 0), id="empty objects"),
        pytest.param(lambda cache: truncate(objects(cache), 0.5), id="truncated objects"),
        pytest.param(lambda cache: truncate(objects(cache)[-1:], 0.5), id="truncated manifest"),
        pytest.param(lambda cache: truncate(pack(cache)[1:], 0.5), id="truncated pack"),
        pytest.param(lambda cache: truncate(pack(cache)[:1], 0.5), id="truncated pack index"),
        pytest.param(lambda cache: objects(cache)[-1].unlink(), id="missing manifest"),
        pytest.param(lambda cache: objects(cache)[0].unlink(), id="missing tree"),
        pytest.param(lambda cache: shutil.rmtree(cache / "objects"), id="no objects folder"),
        pytest.param(shutil.rmtree, id="cache cleared"),
    ],
)
@pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])
def test_a_damaged_clone_is_cloned_again(repo, source, cache, damage, restarted):
    damage(cache)
    if restarted:
        source = Repository(SourceOptions(repo.url))
        assert names(source.read()) == NAMES
    repo.write("b.yaml", config_map("new")).commit()
    assert names(source.read()) == [*NAMES, "new"]


def test_an_outage_leaves_the_clone_as_it_is(repo, source, cache):
    before = set(cache.glob("objects/??/*")), set(cache.iterdir())
    repo.path.rename(repo.path.with_name("away"))
    with pytest.raises(Failure, match="cannot fetch"):
        source.read()
    assert (set(cache.glob("objects/??/*")), set(cache.iterdir())) == before


def test_a_remote_that_cannot_be_cloned_leaves_the_clone_as_it_is(repo, source, cache):
    before = set(cache.glob("objects/??/*")), set(cache.iterdir())
    repo.write("b.yaml", config_map("new")).commit()
    blob = repo.git("rev-parse", "HEAD:b.yaml")
    truncate([repo.path / ".git/objects" / blob[:2] / blob[2:]], 0.5)
    with pytest.raises(Failure, match="cannot fetch"):
        source.read()
    assert (set(cache.glob("objects/??/*")), set(cache.iterdir())) == before


def test_a_truncated_object_in_a_local_repository_is_an_error_and_not_a_shorter_file(repo, source):
    truncate(objects(repo.path / ".git")[-1:], 0.5)
    [finding] = Repository(SourceOptions(str(repo), rev="main")).read().findings
    assert "git fsck" in finding.message
