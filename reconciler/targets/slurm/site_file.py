"""Reads the settings file that `--slurm` names."""

from pathlib import Path

from reconciler.api import parsing
from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.desired.source.file_reader import read_single_document
from reconciler.desired.source.git import Git
from reconciler.targets.slurm.site_settings import Site


def read_site(file: str, repository: Path | None) -> Site:
    """Read and validate the settings file. Raise a `Failure` if the file is inside the repository."""
    path = Path(file)
    if not path.is_file():
        raise Failure("usage", f"--slurm {file} is not a file; give the path of your Slurm settings file")
    if repository and _is_in_repository(path, repository):
        message = (
            "the Slurm settings file is inside the repository, so a pull request could change "
            "the commands that the file tells the reconciler to run; move the file, and keep it outside REPO"
        )
        raise Failure("usage", message, Location(file))
    site = parsing.parse(Site, read_single_document(path))
    if isinstance(site, list):
        raise Failure(site[0].rule, site[0].message, site[0].source)
    return site


def _is_in_repository(path: Path, folder: Path) -> bool:
    """Return whether `path` is inside the git repository that contains `folder`.

    The result is also true if `path` goes through a symbolic link that is inside that repository.
    """
    git = Git.enclosing(folder) if folder.is_dir() else None
    root = folder.parents[git.prefix.count("/") - 1] if git and git.prefix else folder
    steps = (step.parent.resolve() / step.name for step in (path.absolute(), *path.absolute().parents))
    return any(root in step.parents for step in (path.resolve(), *steps))
