"""What is derived from a list of rules: running them, waiving them, and the tables in the docs.

With UPDATE_RULES=1, the first test rewrites the tables in docs/rules.md.
"""

import os
import pkgutil
import re
from dataclasses import replace

import pytest

from reconciler.api.config import Config
from reconciler.api.documents import Document
from reconciler.core.findings import Location, error
from reconciler.desired.model import Revision
from reconciler.desired.render.renderer import render
from reconciler.desired.rules import checks
from reconciler.desired.rules.checker import Checker
from reconciler.desired.rules.registry import RULES
from reconciler.desired.rules.rule import ANY_OBJECT, Rule
from reconciler.state.inventory import Origin
from reconciler.targets.slurm.rules import checks as slurm_checks
from reconciler.targets.slurm.rules.registry import SLURM_RULES
from tests.support.objects import config_map, deployment
from tests.support.repo import CHECKOUT

PAGE = CHECKOUT / "docs/rules.md"
ALLOW = {"npu-reconciler.dev/allow": "made-up"}


def table(rules):
    rows = ["| Rule | Severity | Can be waived | Reported when |", "|---|---|---|---|"]
    for rule in sorted(rules, key=lambda rule: rule.id):
        for severity, text in (("error", rule.error_when), ("warning", rule.warning_when)):
            if text:
                rows.append(f"| `{rule.id}` | {severity} | {'yes' if rule.waivable else 'no'} | {text} |")
    return "\n".join(rows) + "\n"


def test_the_docs_list_the_rules_of_the_registry():
    text = PAGE.read_text()
    rules = (*RULES, *SLURM_RULES)
    for topic in {rule.topic for rule in rules}:
        first_table = re.search(
            rf"^## {re.escape(topic)}\n(?:(?!\||## ).*\n)*((?:\|.*\n)+)", text, re.MULTILINE
        )
        assert first_table, f"{PAGE.name} needs the heading '## {topic}', with a table under it"
        generated = table(rule for rule in rules if rule.topic == topic)
        text = text[: first_table.start(1)] + generated + text[first_table.end(1) :]
    if os.environ.get("UPDATE_RULES"):
        PAGE.write_text(text)
    assert PAGE.read_text() == text, "run this test with UPDATE_RULES=1"


@pytest.mark.parametrize(
    ("package", "rules"), [(checks, RULES), (slurm_checks, SLURM_RULES)], ids=["kubernetes", "slurm"]
)
def test_each_rule_has_one_file_named_after_its_id(package, rules):
    files = {module.name for module in pkgutil.iter_modules(package.__path__)}
    assert files == {rule.id.replace("-", "_") for rule in rules}


def documents(*bodies):
    return [Document(body, Location("a.yaml", line)) for line, body in enumerate(bodies, 1)]


def desired(documents, allow=(), findings=()):
    origin = Origin(repository="", paths=())
    return render(Revision(origin, None, False, Config(allow=list(allow)), tuple(documents), findings))


def made_up_rule(check="check_object", **fields):
    """Return a rule that reports one error each time that its check is called, and the list of the calls."""
    calls = []

    def always_fail(subject, context=None):
        calls.append(subject)
        yield rule.error("it is wrong; fix it", getattr(subject, "source", Location("a.yaml", 1)))

    rule = Rule(id="made-up", topic=ANY_OBJECT, error_when="Always", **{check: always_fail}, **fields)
    return rule, calls


@pytest.mark.parametrize("waivable", [True, False], ids=["waivable", "not waivable"])
@pytest.mark.parametrize("check", ["check_object", "check_request", "check_workload", "check_repository"])
def test_a_new_rule_runs_and_is_waived_only_if_it_is_waivable(check, waivable):
    rule, _ = made_up_rule(check, waivable=waivable)

    def reported(state, annotations):
        checker = Checker([*RULES, replace(rule, waiver_annotations=lambda desired: annotations)])
        return [finding.rule for finding in checker.check(state)]

    plain = documents(deployment(chips=1))
    annotated = documents(deployment(chips=1, metadata={"annotations": ALLOW}))
    after_waiver = [] if waivable else ["made-up"]
    assert reported(desired(plain), {}) == ["made-up"]
    assert reported(desired(plain, allow=["made-up"]), {}) == after_waiver
    assert reported(desired(annotated), ALLOW) == after_waiver


def test_a_rule_about_the_repository_is_reported_once_and_only_if_all_documents_were_read():
    rule, _ = made_up_rule(once_per_repository=True)
    three = documents(*map(config_map, "abc"))
    [finding] = Checker([rule]).check(desired(three))
    assert finding.message == "it is wrong; fix it (the same applies to 2 other objects)"
    assert Checker([rule]).check(desired(three, findings=(error("syntax", "unreadable"),))) == []


@pytest.mark.parametrize("check", ["check_object", "check_workload"])
def test_only_the_object_that_changed_is_checked_again(check):
    rule, calls = made_up_rule(check)
    checker = Checker([rule])
    unchanged, before, after = documents(deployment("a"), deployment("b"), deployment("b", replicas=2))
    checker.check(desired([unchanged, before]))
    assert len(calls) == 2
    checker.check(desired([unchanged, after]))
    assert len(calls) == 3
