"""The `install` command: builds the Kubernetes objects that run the daemon in a cluster."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, warning
from reconciler.core.kubernetes_version import KubernetesVersion
from reconciler.core.objects import Json
from reconciler.daemon.install_manifests import Installation, installation_name, manifests
from reconciler.desired.source import file_selection, git_urls
from reconciler.desired.source.repository import Repository, SourceOptions

_CREDENTIALS_ADVICE = "put the password or token in the installation's Secret, as RECONCILER_GIT_PASSWORD"


def install_objects(
    request: SourceOptions,
    image: str | None,
    resources: Sequence[str],
    *,
    interval: str,
    webhook: str | None,
    dry_run: bool,
    kube_version: str | None,
) -> tuple[list[Json], list[Finding]]:
    """Return the objects to apply, and warnings about what the operator still has to provide."""
    repository = Repository(request)
    repo = request.repo
    url = _url_of(repository)
    findings = []
    for path in (*request.paths, *([request.config] if request.config else [])):
        file_selection.normalize_path(path)
    app = installation_name(request.name or _application_name(repository), dry_run=dry_run)
    if webhook:
        message = f"the pods will not start until you add RECONCILER_WEBHOOK_SECRET to the Secret {app}"
        findings.append(warning("install", message))
    if url is None:
        where = f"RECONCILER_REPO in the Secret {well_known.STATE_NAMESPACE}/{app}"
        message = (
            f"{repo} has no origin remote that a pod can fetch from; "
            f"give a git URL as REPO, or the pods will not start until you set {where}"
        )
        findings.append(warning("install", message))
    elif url != repo and git_urls.has_secret(url):
        message = (
            "the origin remote's URL contains credentials, which are not printed in the manifests; "
            f"{_CREDENTIALS_ADVICE}"
        )
        findings.append(warning("install", message))
    if not image:
        message = (
            "npu-reconciler has no published image; "
            "build an image from the Dockerfile, push it to a registry, and set --image"
        )
        findings.append(warning("install", message))
    given = [
        ("rev", request.rev),
        *(("path", path) for path in request.paths),
        ("config", request.config),
        ("name", request.name),
        ("interval", interval),
        ("webhook", webhook),
    ]
    arguments = [f"--{key}={value}" for key, value in given if value]
    if dry_run:
        arguments.append("--dry-run")
    if url and git_urls.has_secret(url):
        url = git_urls.redact(url)
    installation = Installation(
        app=app,
        url=url,
        arguments=arguments,
        image=image or f"npu-reconciler:{version('npu-reconciler')}",
        resources=resources,
        kubernetes=_supported_version(kube_version) if kube_version else None,
    )
    return manifests(installation), findings


def _supported_version(text: str) -> KubernetesVersion:
    release = KubernetesVersion.parse(text)
    if release is None:
        raise Failure("usage", f"--kube-version {text} is not a Kubernetes version; use a value such as 1.20")
    release.check_supported()
    return release


def _application_name(repository: Repository) -> str | None:
    """Return the application's name from the repository's settings file.

    Return None if the repository is a URL, because `install` does not fetch remote repositories. The
    installed objects are named after the application, so that one installation does not replace another.
    """
    if repository.folder is None and repository.request.config:
        raise Failure(
            "usage",
            "`install` cannot read the application's name from the --config file, because REPO is a URL and "
            "`install` does not fetch repositories; give --name too, with the name that is in that file",
        )
    with suppress(Failure):
        return repository.read().config.name if repository.folder else None
    return None


def _url_of(repository: Repository) -> str | None:
    """Return the git URL for the reconciler's pods to fetch, or None if no URL would work from a pod."""
    repo, url = repository.request.repo, repository.remote()
    if repository.folder and not repository.folder.is_dir():
        raise Failure("path", f"{repository} is neither a folder nor a git URL; check the path")
    if url == repo and git_urls.has_secret(repo):
        raise Failure(
            "usage",
            "the URL contains credentials, which would be printed in the manifests; "
            f"remove the credentials from the URL, and {_CREDENTIALS_ADVICE}",
        )
    if repository.prefix():
        advice = "give the repository's URL as REPO, and make --path and --config relative to the root"
        raise Failure("usage", f"{repository} is not the root of its git repository; {advice}")
    return url if url and (url == repo or git_urls.local_path(url) is None) else None
