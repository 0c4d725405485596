"""Starts a repository. It never overwrites a file."""

from collections.abc import Mapping
from pathlib import Path

import reconciler
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, warning
from reconciler.desired.source.file_selection import CONFIG_FILE, CONVENTIONAL_PATHS
from reconciler.desired.source.git import Git

_WORKFLOWS = {".github/workflows/npu-reconciler.yml": "github.yml", ".gitlab-ci.yml": "gitlab.yml"}


def example() -> dict[str, str]:
    package = Path(reconciler.__file__).parent
    root = (
        package / "example" if (package / "example").is_dir() else package.parent
    )  # installed, or a checkout
    files = [
        root / CONFIG_FILE,
        *sorted(file for path in CONVENTIONAL_PATHS for file in (root / path).rglob("*.yaml")),
    ]
    return {file.relative_to(root).as_posix(): file.read_text(encoding="utf-8") for file in files}


def workflows(folder: Path) -> tuple[dict[str, str], list[Finding]]:
    """Those that can go there. A forge looks for them only at the repository's root."""
    git = Git.enclosing(folder.resolve()) if folder.is_dir() else None
    above = git or next((Git.enclosing(each) for each in folder.resolve().parents if each.is_dir()), None)
    findings = []
    if above and not (git and not git.prefix):
        findings.append(
            warning(
                "workflow",
                f"move the workflows to the root of the git repository, and name {folder} in their plan",
            )
        )
    texts = {
        path: (Path(reconciler.__file__).parent / "workflows" / name).read_text(encoding="utf-8")
        for path, name in _WORKFLOWS.items()
    }
    for path in [each for each in texts if (folder / each).exists() or (folder / each).is_symlink()]:
        del texts[path]
        findings.append(
            warning(
                "workflow",
                f"{path} is there already, and is left as it is; run init in an empty folder to see ours",
            )
        )
    return texts, findings


def check_vacant(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise Failure("path", f"{folder} is a file; name a folder")
    for name in (CONFIG_FILE, *CONVENTIONAL_PATHS):
        if (folder / name).exists() or (folder / name).is_symlink():
            raise Failure(
                "path", f"{folder / name} is there already, and nothing is overwritten; name another folder"
            )


def start_repository(folder: Path, files: Mapping[str, str]) -> None:
    check_vacant(folder)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("x", encoding="utf-8") as stream:
            stream.write(text)
    if Git.enclosing(folder.resolve()) is None:
        Git(folder).run("init", "--quiet")
