"""`install`."""

from contextlib import suppress
from importlib.metadata import version
from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.offline import RenderFormat, RenderOutput, write_objects
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import warning
from reconciler.daemon.install_manifests import Installation, app_of, manifests
from reconciler.desired.source import file_selection, git_urls
from reconciler.desired.source.repository import Repository, Request

_IN_SECRET = "put them in its Secret, as RECONCILER_GIT_PASSWORD"


def install(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    image: Annotated[
        str | None, Option(envvar="RECONCILER_IMAGE", help="Where you pushed the image of the Dockerfile.")
    ] = None,
    resources: Annotated[
        list[str] | None,
        Option(
            "--resource",
            metavar="PLURAL[.GROUP]",
            help="Let it sync only these, and not every kind; repeatable.",
        ),
    ] = None,
    interval: o.Interval = "30s",
    dry_run: o.DryRun = False,
    webhook: o.Webhook = None,
    output: RenderOutput = RenderFormat.YAML,
) -> None:
    """Print the manifests that run the loop in a cluster. For a folder, it follows the folder's origin."""
    with terminal.reporting_failure():
        o.seconds("--interval", interval)
        repository = Repository(Request(repo, rev, tuple(paths or ()), config, name))
        url, findings = _url_of(repository), []
        for path in (*(paths or ()), *([config] if config else [])):
            file_selection.inside(path)
        app = app_of(name or _name_in(repository), dry_run=dry_run)
        if webhook:
            message = f"the pods start once the Secret {app} has RECONCILER_WEBHOOK_SECRET"
            findings.append(warning("install", message))
        if url is None:
            where = f"RECONCILER_REPO in the Secret {well_known.STATE_NAMESPACE}/{app}"
            message = (
                f"{repo} has no origin that a pod could fetch, so the pods wait for {where}; or give a URL"
            )
            findings.append(warning("install", message))
        elif url != repo and git_urls.has_secret(url):
            findings.append(
                warning("install", f"the credentials in the origin's URL are left out; {_IN_SECRET}")
            )
        if not image:
            findings.append(
                warning("install", "no image is published; build the Dockerfile, and give --image")
            )
        given = [("rev", rev), *(("path", each) for each in paths or ()), ("config", config), ("name", name)]
        given += [("interval", interval), ("webhook", webhook)]
        installation = Installation(
            app=app,
            url=url and (git_urls.redact(url) if git_urls.has_secret(url) else url),
            arguments=[f"--{key}={value}" for key, value in given if value] + ["--dry-run"] * dry_run,
            image=image or f"npu-reconciler:{version('npu-reconciler')}",
            resources=resources or (),
        )
        write_objects(manifests(installation), output)
        terminal.show_findings(findings)


def _name_in(repository: Repository) -> str | None:
    """Or a second name's install would replace the first one's. A URL is not fetched for it."""
    if repository.folder is None and repository.request.config:
        raise Failure("usage", "with a URL and --config, give --name too, as that file has it")
    with suppress(Failure):
        return repository.read().config.name if repository.folder else None
    return None


def _url_of(repository: Repository) -> str | None:
    repo, url = repository.request.repo, repository.remote()
    if repository.folder and not repository.folder.is_dir():
        raise Failure("path", f"{repository} is neither a folder nor a git URL; check the path")
    if url == repo and git_urls.has_secret(repo):
        raise Failure("usage", f"the URL holds credentials, which would be printed; {_IN_SECRET}")
    if repository.prefix():
        fix = "give its URL, with --path and --config from there"
        raise Failure("usage", f"{repository} is not the root of its repository; {fix}")
    return url if url and (url == repo or git_urls.local_path(url) is None) else None
