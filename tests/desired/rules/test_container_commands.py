"""The commands that are read from a container."""

import shutil
import subprocess

import pytest

from reconciler.desired.rules.container_commands import UNKNOWN, ContainerCommands

SCRIPTS = {
    "continuation lines": "vllm serve \\\n  a\\\nb \\\n  c\n",
    "comments": "# vllm no\nvllm a#b # it's c\n",
    "a comment ends a continued line": "vllm a \\\n # why\n true --b\n",
    "quotes": """vllm '{"a": "$X"}' "b $X \\" \\$" c\\ d'e'"f" '' """,
    "variables": 'A=1; export B="$A$X" C=3\nvllm $A ${B} "${C:-9}" $X',
    "word splitting": 'A="-tp  2"; E=; vllm $A "$A" x${A}y $E',
    "a prefix does not change the arguments": "X=1 vllm $X; vllm $X",
    "redirections": "vllm a >/dev/stdout 2>&1 b </dev/null",
    "lists": "true && A=2 && vllm $A; vllm b | cat",
    "a list over two lines": "true &&\n A=2 &&\n vllm $A",
    "a here-document": "cat >/dev/null <<'END'\nvllm it's\nEND\nvllm a",
    "an array": "A=(vllm a\n b)\nvllm c",
    "a substitution": 'A="$(echo "a b" | tr -d " ")"; vllm c',
    "a branch": "if true; then A=1; vllm $A; fi",
    "a group": "{ vllm a; }; (vllm b)",
}


def commands(script, program="vllm"):
    container = {"command": ["bash", "-ec", script], "env": [{"name": "X", "value": "4"}]}
    return [command for command in ContainerCommands.of(container, {}).commands if command.program == program]


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_the_arguments_are_those_that_a_real_shell_passes(script):
    printer = "vllm() { printf '<%s>' \"$@\"; echo; }\n"
    real = subprocess.run(
        [shutil.which("bash"), "--norc", "-ec", printer + script],
        env={"X": "4", "PATH": "/usr/bin:/bin"},
        capture_output=True,
        text=True,
        check=True,
    )
    read = ["".join(f"<{word}>" for word in command.words[1:]) for command in commands(script)]
    assert read == real.stdout.splitlines() != []


@pytest.mark.parametrize(
    "script",
    [
        "vllm $UNSET",
        "vllm ${UNSET:-2}",
        "vllm $((X * 2))",
        "vllm `nproc`",
        'vllm "$@"',
        'X=(1 2); vllm "${X[@]}"',
        "X=$(nproc); vllm $X",
        "X+=1; vllm $X",
        "if a; then X=1; fi; vllm $X",
        "if a; then X=1; else vllm $X; fi",
        "case $A in a) X=1;; b) vllm $X;; esac",
        "[ -e a ] && X=1; vllm $X",
        "a || X=1; vllm $X",
        "(X=1); vllm $X",
        "read X; vllm $X",
        "for X in 1 2; do vllm $X; done",
        "source /config/sizes.sh; vllm $X",
        "X=$X$X\n" * 100 + "vllm $X",
    ],
    ids=lambda script: script[:50],
)
def test_a_value_that_the_manifest_does_not_determine_is_unknown(script):
    [command] = commands(script)
    assert set(command.words[1]) == {UNKNOWN}


@pytest.mark.parametrize(
    ("script", "is_conditional", "is_repeated"),
    [
        ("if a; then b; fi; vllm", False, False),
        ("f() { a; }; case $A in a) b;; esac; vllm", False, False),
        ("if a; then vllm; fi", True, False),
        ("a || vllm", True, False),
        ("while true; do vllm; done", True, True),
        ("f() {\n vllm\n}", True, True),
        ("function f {\n vllm\n}", True, True),
        ("function f() {\n vllm\n}", True, True),
    ],
)
def test_whether_a_command_runs_exactly_once(script, is_conditional, is_repeated):
    [command] = commands(script)
    assert (command.is_conditional, command.is_repeated) == (is_conditional, is_repeated)


@pytest.mark.parametrize("rest", ["'a", '"a', "$(a", "${a", "$(" * 5000, '"$(' * 5000, "a=(" * 5000], ids=len)
def test_a_script_with_a_syntax_error_has_no_commands(rest):
    assert commands(f"vllm a\necho {rest} `") == []


def test_the_kubelet_expands_only_its_own_syntax_and_only_from_earlier_variables():
    env = [
        {"name": "A", "value": "$(SIZE)"},
        {"name": "B", "value": "$(C)"},
        {"name": "C", "value": "3"},
        {"name": "D", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]
    container = {"command": ["vllm"], "args": ["$(A)", "$(B)", "$(C)", "$(D)", "$$(C)", "$C"], "env": env}
    [command] = ContainerCommands.of(container, {"SIZE": "2"}).commands
    assert command.words == ["vllm", "2", UNKNOWN, "3", UNKNOWN, "$(C)", "$C"]
