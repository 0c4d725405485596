"""`--debug` prints the stack frames of a crash, but never a value or the exception's text."""

import json
import subprocess
import sys

import pytest

from tests.support.cli import Result
from tests.support.objects import manifest

CANARY = "CANARY-secret-value"

# Runs the command with a bug in one function. The bug has the Secret in its variables and in its exceptions.
PROGRAM = """
import pkgutil, sys
from pathlib import Path
from reconciler.__main__ import main

def read_secret(secret):
    return {}[secret]

def buggy(*arguments, **options):
    secret = Path("repo/secret.yaml").read_text()
    try:
        read_secret(secret)
    except KeyError as error:
        error.add_note(secret)
        raise ValueError(secret) from error

owner, _, name = sys.argv.pop(1).rpartition(".")
setattr(pkgutil.resolve_name(owner), name, buggy)
main()
"""
WHILE_LOADING = "reconciler.desired.loader.Loader.load"
WHILE_PRINTING = "reconciler.report.json_output.dumps"
WHILE_APPLYING = "reconciler.kube.client.Client.apply"


@pytest.fixture
def buggy_command(repo, tmp_path):
    repo.write("secret.yaml", manifest("v1", "Secret", "a", stringData={"password": CANARY})).commit()
    (tmp_path / "buggy.py").write_text(PROGRAM)
    return [sys.executable, str(tmp_path / "buggy.py")]


@pytest.fixture
def crash(buggy_command, tmp_path):
    def run(function, *arguments):
        done = subprocess.run(
            [*buggy_command, function, *arguments], capture_output=True, text=True, cwd=tmp_path
        )
        assert CANARY not in done.stdout + done.stderr
        return Result(done.returncode, done.stdout, done.stderr).expect(2)

    return run


def test_without_debug_the_message_suggests_it(crash):
    [message] = crash(WHILE_LOADING, "validate", "repo").err.splitlines()
    assert message.startswith("error: unexpected ValueError in reconciler.")
    assert "--debug" in message


@pytest.mark.parametrize(
    ("arguments", "variable"),
    [
        pytest.param(["--debug", "validate"], "", id="before-the-command"),
        pytest.param(["validate", "--debug"], "", id="after-the-command"),
        pytest.param(["validate"], "true", id="variable"),
    ],
)
def test_debug_prints_the_frames_and_leaves_the_json_intact(crash, monkeypatch, arguments, variable):
    monkeypatch.setenv("RECONCILER_DEBUG", variable)
    result = crash(WHILE_LOADING, *arguments, "repo", "-o", "json")
    assert result.rules == ["crash"]
    assert "buggy.py" not in result.out
    cause, effect = result.err.split("stack frames of ValueError")
    assert "stack frames of KeyError" in cause
    assert "buggy.py:7 in read_secret" in cause
    assert "buggy.py:15 in buggy" in effect


def test_a_crash_while_printing_the_result_is_reported_in_the_same_way(crash):
    result = crash(WHILE_PRINTING, "validate", "repo", "-o", "json", "--debug")
    assert "buggy.py:15 in buggy" in result.err
    assert "error: unexpected ValueError" in result.err


def test_a_crash_in_the_sync_loop_is_logged_as_json(cli, cluster, repo, buggy_command):
    options = ("--debug", "--log-format", "json")
    loop = cli.start(WHILE_APPLYING, "run", repo, *options, command=buggy_command)
    assert loop.says("unexpected ValueError").stop() == 0
    entries = [json.loads(line) for line in loop.log.splitlines()]
    innermost = [entry["frames"][-1] for entry in entries if "frames" in entry]
    assert [(frame["function"], frame["line"]) for frame in innermost] == [("read_secret", 7), ("buggy", 15)]
    assert CANARY not in loop.log
