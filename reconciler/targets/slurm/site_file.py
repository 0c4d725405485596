"""Reads the file that `--slurm` names."""

from pathlib import Path

from reconciler.api import parsing
from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.desired.source.file_reader import read_single_document
from reconciler.desired.source.git import Git
from reconciler.targets.slurm.site_settings import Site


def read_site(file: str, repository: Path | None) -> Site:
    path = Path(file)
    if not path.is_file():
        raise Failure("usage", f"--slurm {file} is no file; name the one with your Slurm settings")
    if repository and _is_within(path, repository):
        message = "it names commands to run, and a pull request could change it here; keep it outside REPO"
        raise Failure("usage", message, Location(file))
    if isinstance(site := parsing.parse(Site, read_single_document(path)), list):
        raise Failure(site[0].rule, site[0].message, site[0].source)
    return site


def _is_within(path: Path, folder: Path) -> bool:
    """Also if it is reached through a link that is."""
    git = Git.enclosing(folder) if folder.is_dir() else None
    top = folder.parents[git.prefix.count("/") - 1] if git and git.prefix else folder
    steps = (each.parent.resolve() / each.name for each in (path.absolute(), *path.absolute().parents))
    return any(top in each.parents for each in (path.resolve(), *steps))
