"""The manual's references to the code stay true."""

import re

from tests.support.repo import CHECKOUT


def test_the_architecture_page_names_every_package_and_only_paths_that_exist():
    package = CHECKOUT / "reconciler"
    text = (CHECKOUT / "docs/architecture.md").read_text()
    paths = set(re.findall(r"`([a-z_]+/[a-z_/]*(?:\.py)?)`", text))
    assert {f"{init.parent.name}/" for init in package.glob("*/__init__.py")} <= paths
    # A path may be relative to the package that its table row describes.
    assert [path for path in paths if not (CHECKOUT / path).exists() and not any(package.rglob(path))] == []
