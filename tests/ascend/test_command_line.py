import json
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.ascend.command_line import CommandLine
from reconciler.ascend.scheduler_conf import init_params, with_init_params


def line(*argv):
    return CommandLine.of(argv, "noded", lambda name: name == "level")


@pytest.mark.parametrize(
    ("argv", "values", "stray"),
    [
        (["bash", "-c", "--", "/bin/noded  -a=1 --b -level 2"], {"a": "1", "b": "true", "level": "2"}, None),
        (["sh", "-c", "umask 027;X=1 exec noded -a='x y' 2>&1 | tee -b"], {"a": "x y"}, None),
        (["sh", "-c", "noded -a=1 \\\n  -b=$(B)\nother -c"], {"a": "1", "b": "$(B)"}, None),
        (["noded", "-a=x y", "-level", "3"], {"a": "x y", "level": "3"}, None),
        (["noded", "-b", "false", "-a=1"], {"b": "true"}, "false"),
    ],
    ids=["shell script", "exec in a pipeline", "continued line", "no shell", "positional argument"],
)
def test_flags_are_read_as_the_shell_and_go_read_them(argv, values, stray):
    assert (line(*argv).values, line(*argv).positional_argument) == (values, stray)


@pytest.mark.parametrize(
    "argv",
    [[], ["sh"], ["sh", "-c", "echo noded"], ["sh", "-c", "'noded"], ["nodedx"]],
    ids=["empty", "bare shell", "name as an argument", "unmatched quote", "longer name"],
)
def test_another_program_has_no_line(argv):
    assert line(*argv) is None or not line(*argv).settings


def test_an_edit_keeps_the_rest_of_the_text():
    script = "umask 027; noded  --a=1 --level 2 --old --b=2 2>&1"
    edited = line("sh", "-c", script).with_flags({"level": "3", "b": "2", "new": "x"}, without=["old"])
    assert edited == ["sh", "-c", "umask 027; noded  --a=1 --level=3 --b=2 --new=x 2>&1"]
    assert line("noded", "-a=1").with_flags({"a": "x y", "b": "2"}) == ["noded", "-a=x y", "-b=2"]


@settings(max_examples=60)
@given(st.text(" \t\n'\"\\$`;&|()<>#*a-=中"))
def test_any_value_reaches_the_program_as_one_word(value):
    *_, script = line("sh", "-c", "noded -a=1").with_flags({"a": value})
    assert line("sh", "-c", script).values == {"a": value}
    script = script.replace("$$", "$")  # as the kubelet does
    script = script.replace("noded", f"printf {shlex.quote('[%s]')}", 1)
    assert subprocess.check_output(["sh", "-c", script]).decode() == f"[-a={value}]"


@pytest.mark.parametrize(
    "arguments",
    [' {"a":"1",\n"b": "2"}', "\n      a: 1 # one\n      b: '2'"],
    ids=["flow style", "block style"],
)
def test_init_params_are_set_in_place(arguments):
    text = f"# 调度\nconfigurations:\n  - name: other\n  - name: init-params\n    arguments:{arguments}\n"
    edited = with_init_params(text, {"b": "3", "c": '"}\n'})
    assert init_params(edited) == {"a": "1", "b": "3", "c": '"}\n'}
    assert edited.startswith("# 调度\n")
    assert json.dumps("3") in edited
