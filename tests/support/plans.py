"""MaintenancePlans, and the findings about them, for the tests of `validate` and `plan`."""

from tests.support.objects import OURS, manifest


def step(name="install", **container):
    return {"name": name, "template": node_template(**container)}


def node_template(**container):
    return {"spec": {"containers": [{"name": "main", "image": "example.com/driver:1", **container}]}}


def upgrade(name="driver", metadata=None, **spec):
    where = {} if "nodes" in spec else {"pools": ["a2"]}
    return manifest(OURS, "MaintenancePlan", name, metadata, spec={"version": "1", **where, **spec})


def findings_of(result, rule):
    return [finding for finding in result.json["findings"] if finding["rule"] == rule]


def line_of(repo, finding):
    source = finding["source"]
    return (repo.path / source["file"]).read_text().split("\n")[source["line"] - 1].strip()
