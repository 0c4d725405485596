"""docs/components.md lists the host paths without which a component's pod cannot start."""

import re

from tests.support.objects import component
from tests.support.repo import CHECKOUT


def test_the_docs_list_each_path_that_the_built_in_manifests_require(render):
    objects = render(
        component("DevicePlugin", flags={"volcanoType": True}),
        *map(component, ("NodeD", "ClusterD", "AscendOperator")),
    )
    required = {
        volume["hostPath"]["path"]
        for body in objects
        if body["kind"] in ("DaemonSet", "Deployment")
        for volume in body["spec"]["template"]["spec"]["volumes"]
        if volume["hostPath"].get("type") in ("Directory", "File")
    }
    section = (CHECKOUT / "docs/components.md").read_text().split("## What the hosts need")[1].split("## ")[0]
    documented = re.findall(r"^\| The (?:folder|file) `(.+?)`", section, re.MULTILINE)
    assert set(documented) == required - {"/dev"}
