"""`install`: the objects that run the daemon in a cluster."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import Json
from reconciler.daemon.install_manifests import Installation, installation_name, manifests
from reconciler.desired.source import file_selection, git_urls
from reconciler.desired.source.repository import Repository, SourceOptions

_IN_SECRET = "put them in its Secret, as RECONCILER_GIT_PASSWORD"


def install_objects(
    request: SourceOptions,
    image: str | None,
    resources: Sequence[str],
    *,
    interval: str,
    webhook: str | None,
    dry_run: bool,
) -> tuple[list[Json], list[Finding]]:
    """Return the objects to apply, and warnings about what the operator still has to provide."""
    repository = Repository(request)
    repo = request.repo
    url, findings = _url_of(repository), []
    for path in (*request.paths, *([request.config] if request.config else [])):
        file_selection.normalize_path(path)
    app = installation_name(request.name or _name_in(repository), dry_run=dry_run)
    if webhook:
        message = f"the pods start once the Secret {app} has RECONCILER_WEBHOOK_SECRET"
        findings.append(warning("install", message))
    if url is None:
        where = f"RECONCILER_REPO in the Secret {well_known.STATE_NAMESPACE}/{app}"
        message = f"{repo} has no origin that a pod could fetch, so the pods wait for {where}; or give a URL"
        findings.append(warning("install", message))
    elif url != repo and git_urls.has_secret(url):
        findings.append(warning("install", f"the credentials in the origin's URL are left out; {_IN_SECRET}"))
    if not image:
        findings.append(warning("install", "no image is published; build the Dockerfile, and give --image"))
    given = [
        ("rev", request.rev),
        *(("path", path) for path in request.paths),
        ("config", request.config),
        ("name", request.name),
    ]
    given += [("interval", interval), ("webhook", webhook)]
    installation = Installation(
        app=app,
        url=url and (git_urls.redact(url) if git_urls.has_secret(url) else url),
        arguments=[f"--{key}={value}" for key, value in given if value] + ["--dry-run"] * dry_run,
        image=image or f"npu-reconciler:{version('npu-reconciler')}",
        resources=resources,
    )
    return manifests(installation), findings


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
