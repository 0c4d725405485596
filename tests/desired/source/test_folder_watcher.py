"""Which changes in a folder wake the loop."""

import asyncio

import pytest
import watchfiles

from reconciler.desired.source import folder_watcher


def wakes(folder, monkeypatch, edit):
    """Whether the watcher reports the first changes that it sees while `edit` is repeated."""
    watch = watchfiles.awatch

    async def first_batch(*paths, **options):
        batches = watch(*paths, yield_on_timeout=True, rust_timeout=50, **options)
        async with asyncio.timeout(30):
            while not (batch := await anext(batches)):
                edit()
        await batches.aclose()
        yield batch

    async def scenario():
        return bool([None async for _ in folder_watcher.changes(folder)])

    monkeypatch.setattr(watchfiles, "awatch", first_batch)
    return asyncio.run(scenario())


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param(["app.log", "out/a.yaml"], False, id="ignored files"),
        pytest.param(["app.log", "new.yaml"], True, id="an ignored file and a manifest"),
        pytest.param(["tracked.log"], True, id="tracked in spite of a pattern"),
    ],
)
def test_files_that_git_ignores_do_not_wake_the_loop(repo, monkeypatch, files, expected):
    repo.write("tracked.log", "").commit()
    repo.write(".gitignore", "*.log\nout/\n").write("out/old", "").commit()
    assert wakes(repo.path, monkeypatch, lambda: [repo.write(file, "text") for file in files]) is expected


def test_a_commit_in_a_linked_worktree_wakes_the_loop(repo, monkeypatch, tmp_path):
    repo.commit()
    repo.git("worktree", "add", tmp_path / "linked")
    repo.path = tmp_path / "linked"
    assert wakes(repo.path, monkeypatch, repo.commit)
