"""Creates a new repository for the commands `init` and `import`. No existing file is overwritten."""

import os
from collections.abc import Mapping
from pathlib import Path

import reconciler
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, warning
from reconciler.desired.source.file_selection import CONFIG_FILE, CONVENTIONAL_PATHS
from reconciler.desired.source.git import Git

_WORKFLOWS = {".github/workflows/npu-reconciler.yml": "github.yml", ".gitlab-ci.yml": "gitlab.yml"}


def example_files() -> dict[str, str]:
    """Return the text of each file of the example repository, by path."""
    package = Path(reconciler.__file__).parent
    # An installed package contains the example. In a source checkout, it is beside the package.
    root = package / "example" if (package / "example").is_dir() else package.parent
    files = [
        root / CONFIG_FILE,
        *sorted(file for path in CONVENTIONAL_PATHS for file in (root / path).rglob("*.yaml")),
    ]
    return {file.relative_to(root).as_posix(): file.read_text(encoding="utf-8") for file in files}


def workflow_files(folder: Path) -> tuple[dict[str, str], list[Finding]]:
    """Return the example CI workflow files to write into `folder`, and a list of warnings.

    The files are a mapping from path to text. A file that already exists is left out, with a warning.
    """
    findings = []
    if _is_below_git_root(folder):
        message = (
            f"CI workflows run only from the root of a git repository, and {folder} is not the root; "
            f"move the workflow files to the root, "
            f"and add {folder} to the `reconciler plan` command in those files"
        )
        findings.append(warning("workflow", message))
    texts = {}
    for path, name in _WORKFLOWS.items():
        if os.path.lexists(folder / path):
            fix = "to see the example workflow, run `reconciler init` in an empty folder"
            findings.append(warning("workflow", f"{path} already exists, and is left as it is; {fix}"))
        else:
            texts[path] = (Path(reconciler.__file__).parent / "workflows" / name).read_text(encoding="utf-8")
    return texts, findings


def _is_below_git_root(folder: Path) -> bool:
    git = Git.enclosing(folder.resolve()) if folder.is_dir() else None
    if git:
        return bool(git.prefix)
    existing_parent = next((parent for parent in folder.resolve().parents if parent.is_dir()), None)
    return existing_parent is not None and Git.enclosing(existing_parent) is not None


def check_no_repository(folder: Path) -> None:
    """Raise a Failure if a new repository cannot be created in `folder`.

    A repository cannot be created if `folder` is a file, or if `folder` already contains `reconciler.yaml`,
    `desired-state` or `policies`.
    """
    if folder.exists() and not folder.is_dir():
        raise Failure("path", f"{folder} is a file; give the path of a folder")
    for name in (CONFIG_FILE, *CONVENTIONAL_PATHS):
        if os.path.lexists(folder / name):
            message = f"{folder / name} already exists, and nothing is overwritten; choose another folder"
            raise Failure("path", message)


def start_repository(folder: Path, files: Mapping[str, str]) -> None:
    """Write the files into `folder`, and run `git init` unless the folder is already in a repository."""
    check_no_repository(folder)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("x", encoding="utf-8") as stream:
            stream.write(text)
    if Git.enclosing(folder.resolve()) is None:
        Git(folder).run("init", "--quiet")
