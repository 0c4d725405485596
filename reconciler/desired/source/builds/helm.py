"""What `helm template` prints for a chart. There is no release in the cluster, and `lookup` finds nothing."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from reconciler.api.documents import Document, unlisted
from reconciler.api.helm_chart import HelmChartSpec
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import dig, items_of
from reconciler.desired.source.builds.inputs import CHART, repositories_of, within
from reconciler.desired.source.builds.runner import Workshop
from reconciler.desired.source.builds.unstable_fields import pinned
from reconciler.desired.source.file_reader import decode, read_documents

_SOURCE = re.compile(r"# Source: [^/]+/(.+)")


def template(
    workshop: Workshop,
    spec: HelmChartSpec,
    folder: str | None,
    values_files: list[str],
    release: str,
    namespace: str,
) -> tuple[list[Document], list[Finding]]:
    """`folder` is that of a chart in the repository."""
    transport = ["--plain-http"] if spec.plain_http else []
    if folder is None:
        chart, repo = workshop.folder / "pulled", [f"--repo={spec.repo}"] if spec.repo else []
        chart.mkdir()
        workshop.run(
            "helm",
            "pull",
            f"--version={spec.version}",
            f"--destination={chart}",
            *repo,
            *transport,
            "--",
            spec.chart,
        )
        chart = next(chart.iterdir())
    else:
        chart = workshop.copy / folder
        _fetch_dependencies(workshop, folder, transport, set())
    inline = workshop.folder / "values.json"
    inline.write_text(json.dumps(spec.values, ensure_ascii=False), encoding="utf-8")
    options = [f"--namespace={namespace}", "--include-crds", "--skip-tests", f"--values={inline}"]
    for index, file in reversed(
        list(enumerate(values_files))
    ):  # by a plain name, since helm splits at commas
        (plain := workshop.folder / f"values-{index}.yaml").write_text(
            decode(file, workshop.inputs.root.read(file)), encoding="utf-8"
        )
        options.insert(0, f"--values={plain}")
    options += [f"--kube-version={spec.kube_version}"] if spec.kube_version else []
    options += [f"--api-versions={each}" for each in spec.api_versions]
    command = ("helm", "template", *options, "--", release, str(chart))
    return pinned(
        workshop, lambda env: _documents(workshop, workshop.run(*command, env=env), folder, namespace)
    )


def _fetch_dependencies(workshop: Workshop, folder: str, transport: list[str], done: set[str]) -> None:
    inputs, chart = workshop.inputs, workshop.inputs.body_of(within(folder, CHART))
    done.add(folder)
    for path in (
        each.removeprefix("file://") for each in repositories_of(chart) if each.startswith("file://")
    ):
        if within(folder, path) not in done and within(within(folder, path), CHART) in inputs.files:
            _fetch_dependencies(workshop, within(folder, path), transport, done)
    vendored = [file.removeprefix(within(folder, "charts") + "/") for file in inputs.files]
    wanted = (
        re.escape(str(each.get("name"))) + r"(/|-v?[0-9].*\.tgz$)"
        for _, each in items_of(dig(chart, "dependencies"))
    )
    if all(any(re.match(pattern, file) for file in vendored) for pattern in wanted):
        return
    # With a Chart.lock, helm fetches only from repositories that it has been told of.
    known = _users_repositories()
    urls = {each for each in repositories_of(chart) if each.startswith(("http://", "https://"))}
    urls -= {str(each.get("url")) + end for each in known for end in ("", "/")}
    known += [{"name": f"npu-reconciler-{index}", "url": url} for index, url in enumerate(sorted(urls))]
    (config := workshop.folder / "repositories.yaml").write_text(json.dumps({"repositories": known}))
    env = {"HELM_REPOSITORY_CONFIG": str(config), "HELM_REPOSITORY_CACHE": str(workshop.folder / "indexes")}
    workshop.run("helm", "dependency", "build", *transport, workshop.copy / folder, env=env)


def _users_repositories() -> list[dict[str, Any]]:
    """Those of `helm repo add`, with their credentials."""
    home = Path(os.environ.get("HELM_CONFIG_HOME") or platformdirs.user_config_path("helm"))
    file = Path(os.environ.get("HELM_REPOSITORY_CONFIG") or home / "repositories.yaml")
    with suppress(OSError, Failure):
        return [
            each
            for document in read_documents(file.name, file.read_bytes())
            for _, each in items_of(dig(document.body, "repositories"))
        ]
    return []


def _documents(workshop: Workshop, output: bytes, folder: str | None, namespace: str) -> list[Document]:
    try:
        built = [item for each in read_documents(workshop.source.file, output) for item in unlisted(each)]
    except Failure as failure:
        problem = failure.finding
        line = problem.source.line if problem.source else None
        raise Failure(
            problem.rule, f"in what helm prints: {problem.message}", _origin(workshop, output, line, folder)
        ) from None
    for document in built:
        if (
            isinstance(metadata := dig(document.body, "metadata"), dict)
            and dig(document.body, "apiVersion") != well_known.API_VERSION
        ):
            metadata["namespace"] = metadata.get("namespace") or namespace
    rows = output.decode(errors="replace").split("\n")
    return [Document(each.body, _origin(workshop, rows, each.source.line, folder)) for each in built]


def _origin(workshop: Workshop, rows: list[str] | bytes, line: int | None, folder: str | None) -> Location:
    rows = rows.decode(errors="replace").split("\n") if isinstance(rows, bytes) else rows
    above = (_SOURCE.fullmatch(rows[index]) for index in reversed(range(min(line or 0, len(rows)))))
    named = next(filter(None, above), None)
    file = within(folder, named[1]) if folder and named else ""
    return Location(workshop.inputs.shown(file)) if file in workshop.inputs.files else workshop.source
