"""Which revisions are evidence for a prune."""

import asyncio
import subprocess
import time
from contextlib import suppress

import pytest

from reconciler.state.inventory import HistoryEntry, Inventory
from reconciler.targets.prune_evidence import check_prune_evidence
from reconciler.targets.selection import loader_for
from reconciler.targets.sync_overrides import Overrides
from tests.support.objects import config_map
from tests.support.repo import Repo

ALLOWED = ""


def evidence(source, *synced, rev=None, result="synced", at=None):
    """The evidence of `source`, after the commits `synced` were synced in that order."""
    loader = loader_for(str(source), rev, None, None, None)
    desired = loader.load()
    at = at or time.time()
    history = [
        HistoryEntry(at=at - age, revision=commit, result="synced" if age else result)
        for age, commit in enumerate(reversed(synced))
    ][::-1]
    finished = [entry.revision for entry in history if entry.result == "synced"]
    inventory = Inventory(origin=desired.revision.origin, revision=finished[-1], history=history)
    return asyncio.run(check_prune_evidence(loader, desired, inventory, Overrides()))


def reason(*arguments, **options):
    return evidence(*arguments, **options).blocked_reason


def commit(repo, value):
    return repo.write("a.yaml", config_map("a", key=value)).commit()


def clone(repo, folder, *options):
    repo.git("clone", *options, repo.url, folder)
    return Repo(folder)


def stop(repo, *arguments):
    with suppress(subprocess.CalledProcessError):
        repo.git(*arguments)


@pytest.fixture
def commits(repo):
    return [commit(repo, value) for value in "123"]


def stash_conflict(repo):
    repo.write("notes", "stashed").git("stash")
    repo.write("notes", "committed").commit()
    stop(repo, "stash", "pop")


def patch_conflict(repo):
    stop(repo, "am", repo.git("format-patch", "-1", "other", "--output-directory", repo.path.parent))


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        pytest.param(lambda repo: stop(repo, "rebase", "other"), "a rebase", id="rebase"),
        pytest.param(lambda repo: stop(repo, "rebase", "--apply", "other"), "a rebase", id="rebase --apply"),
        pytest.param(lambda repo: stop(repo, "merge", "other"), "a merge", id="merge"),
        pytest.param(lambda repo: stop(repo, "cherry-pick", "other"), "a cherry-pick", id="cherry-pick"),
        pytest.param(lambda repo: stop(repo, "revert", "other"), "a revert", id="revert"),
        pytest.param(patch_conflict, "git am", id="am"),
        pytest.param(lambda repo: repo.git("bisect", "start"), "a bisection", id="bisect"),
        pytest.param(stash_conflict, "unmerged paths", id="unmerged paths"),
        pytest.param(
            lambda repo: repo.write(repo.git("rev-parse", "--git-path", "index.lock"), ""),
            "index.lock",
            id="checkout in flight",
        ),
    ],
)
@pytest.mark.parametrize("linked", [False, True], ids=["main worktree", "linked worktree"])
def test_a_checkout_that_is_not_at_rest_is_no_evidence(repo, tmp_path, operation, words, linked):
    commit(repo.write("notes", "base"), "1")
    repo.git("checkout", "-b", "other")
    repo.write("notes", "theirs").commit()
    repo.git("checkout", "main")
    if linked:
        repo.git("worktree", "add", tmp_path / "linked")
        repo.path = tmp_path / "linked"
    synced = repo.write("notes", "ours").commit()
    assert reason(repo, synced) == ALLOWED
    operation(repo)
    assert words in reason(repo, synced)
    assert reason(repo, synced, rev=synced) == ALLOWED


def test_only_a_commit_that_follows_the_synced_one_is_evidence(repo, commits):
    assert evidence(repo, commits[0]) == (ALLOWED, None)
    repo.git("checkout", "-b", "side", commits[0])
    assert "is older than the synced commit" in reason(repo, commits[2])
    commit(repo, "side")
    blocked = evidence(repo, commits[2])
    assert "does not include the synced commit" in blocked.blocked_reason
    assert blocked.newest_revision == commits[2]
    assert "does not include" in reason(repo, commits[2], rev="side")
    assert reason(repo, commits[1], rev="main") == ALLOWED
    assert "is older" in reason(repo.url, commits[2], rev=commits[1])


def test_a_commit_whose_sync_failed_has_to_be_followed_too(repo, commits):
    repo.git("reset", "--hard", commits[1])
    assert evidence(repo, *commits, result="failed").newest_revision == commits[2]


def test_amends_and_a_finished_rebase_replace_the_synced_commit(repo, commits):
    for value in "45":
        repo.write("a.yaml", config_map("a", key=value)).git("commit", "--all", "--amend", "--no-edit")
    repo.write("notes", "later").commit()
    assert reason(repo, commits[2]) == ALLOWED
    repo.git("rebase", "--onto", commits[0], "HEAD~")
    assert reason(repo, commits[2]) == ALLOWED
    repo.git("reset", "--hard", commits[1])
    assert "is older" in reason(repo, commits[2])


@pytest.mark.parametrize("adds_a_commit", [False, True], ids=["back", "rewritten"])
def test_a_force_push_is_evidence_once_the_clone_has_followed_it(repo, commits, tmp_path, adds_a_commit):
    follower = clone(repo, tmp_path / "follower")
    repo.git("reset", "--hard", commits[1])
    if adds_a_commit:
        commit(repo, "rewritten")
    assert reason(repo.url, commits[2]) == reason(repo.url, commits[2], rev="main") == ALLOWED
    follower.git("reset", "--hard", commits[1])
    assert "is older" in reason(follower, commits[2])
    follower.git("fetch")
    follower.git("reset", "--hard", "origin/main")
    assert reason(follower, commits[2]) == reason(follower, commits[2], rev="origin/main") == ALLOWED
    follower.git("reset", "--hard", commits[0])
    assert "is older" in reason(follower, commits[2])


def test_a_clone_that_lacks_the_synced_commit_is_no_evidence_until_it_fetches(repo, commits, tmp_path):
    stale = clone(repo, tmp_path / "stale")
    synced, synced_at = commit(repo, "4"), time.time()
    assert "lacks the history" in reason(stale, synced)
    commit(stale, "local")
    assert "lacks the history" in reason(stale, synced, at=synced_at - 60)
    repo.git("reset", "--hard", commits[0])
    stale.git("fetch")
    stale.git("reset", "--hard", "origin/main")
    assert reason(stale, synced, at=synced_at) == ALLOWED


def test_a_shallow_clone_is_evidence_only_of_a_newer_commit(repo, commits, tmp_path):
    shallow = Repo(tmp_path / "ci")
    shallow.git("remote", "add", "origin", repo.url)

    def check_out(wanted):
        shallow.git("fetch", "--depth=1", "origin", wanted)
        shallow.git("checkout", "--detach", wanted)
        return shallow

    assert reason(check_out(commits[2]), commits[0]) == ALLOWED  # the remote's latest commit
    latest = commit(repo, "4")
    assert reason(shallow, commits[1]) == ALLOWED  # a child
    assert reason(shallow, commits[0], at=time.time() - 60) == ALLOWED  # made after that sync
    assert "lacks the history" in reason(shallow, latest)
    assert "is older" in reason(shallow, commits[2], latest, at=time.time() - 60)


def test_a_watched_folder_that_is_detached_at_another_branch_is_no_evidence(repo, commits):
    def check(loader, **fields):
        desired = loader.load()
        inventory = Inventory(origin=desired.revision.origin, revision=commits[2], **fields)
        return asyncio.run(check_prune_evidence(loader, desired, inventory, Overrides()))

    running, restarted = (loader_for(str(repo), None, None, None, None) for _ in range(2))
    assert check(running) == (ALLOWED, None)
    repo.git("checkout", "--detach")
    commit(repo, "experiment")
    blocked = check(running)
    assert "detached, not on the synced branch main" in blocked.blocked_reason
    assert check(restarted, newest_revision=blocked.newest_revision) == blocked
    assert reason(repo, commits[2]) == ALLOWED  # a CI job syncs from a detached checkout


def test_the_synced_commit_needs_no_git_command(repo, commits, monkeypatch):
    loader = loader_for(str(repo), None, None, None, None)
    desired = loader.load()
    inventory = Inventory(origin=desired.revision.origin, revision=commits[2])
    monkeypatch.setenv("PATH", "")
    assert asyncio.run(check_prune_evidence(loader, desired, inventory, Overrides())) == (ALLOWED, None)


@pytest.mark.system
def test_a_stale_clone_prunes_only_with_the_flag(cli, cluster, repo, tmp_path):
    def format_version():
        return cluster.get("configmap", "inventory-default", "reconciler-system")["data"]["version"]

    commit(repo, "1")
    stale = clone(repo, tmp_path / "stale")
    repo.write("b.yaml", config_map("b")).commit()
    cli("sync", repo).expect(0)
    assert cli.json("sync", stale).expect(1).changes == [("delete", "ConfigMap", "b", "skipped")]
    with cluster.audited() as requests:
        assert "give --prune" in cli("plan", stale).expect(1).out
        cli("sync", stale).expect(1)
    assert (requests.writes, cluster.names("configmaps"), format_version()) == ([], {"a", "b"}, "3")
    cli("sync", stale, "--prune").expect(0)
    assert (cluster.names("configmaps"), format_version()) == ({"a"}, "1")


@pytest.mark.system
def test_a_stopped_rebase_prunes_nothing_and_the_finished_rebase_does(cli, cluster, repo):
    commit(repo.write("notes", "base").write("old.yaml", config_map("old")), "1")
    repo.git("checkout", "-b", "upstream")
    repo.write("notes", "theirs").remove("old.yaml").commit()
    repo.git("checkout", "main")
    repo.write("notes", "ours").commit()
    repo.write("b.yaml", config_map("b")).commit()
    cli("sync", repo).expect(0)
    stop(repo, "rebase", "upstream")
    for _ in range(2):
        assert "a rebase is in progress" in " ".join(cli("sync", repo).expect(1).out.split())
    assert cluster.names("configmaps") == {"a", "b", "old"}
    repo.git("rebase", "--skip")
    cli("sync", repo).expect(0)
    assert cluster.names("configmaps") == {"a", "b"}


@pytest.mark.system
def test_a_rollback_and_the_commit_after_it_prune(cli, cluster, repo):
    for name in "ab":
        repo.write("a.yaml", config_map(name)).commit()
        cli("sync", repo).expect(0)
    cli("rollback", repo).expect(0)
    assert cluster.names("configmaps") == {"a"}
    repo.write("a.yaml", config_map("c")).commit()
    cli("sync", repo).expect(0)
    assert cluster.names("configmaps") == {"c"}


@pytest.mark.system
def test_a_watched_folder_on_another_branch_prunes_nothing_after_a_restart_too(cluster, repo, run):
    commit(repo.write("b.yaml", config_map("b")), "1")
    loop = run(repo).says("synced")
    repo.git("checkout", "-b", "experiment")
    repo.remove("b.yaml").commit()
    loop.says("not on the synced branch main").says(f"synced {commit(repo, '2')[:7]}\n").stop()
    loop = run(repo).says("not on the synced branch main")
    assert cluster.names("configmaps") == {"a", "b"}
    repo.git("checkout", "main")
    repo.git("merge", "experiment")
    loop.says("deleted ConfigMap")
    assert cluster.names("configmaps") == {"a"}
