"""The `init` command: creates a new repository that contains the built-in example manifests."""

from pathlib import Path

from reconciler.desired.source import new_repository
from reconciler.report.new_repository import NewRepository


def init_repository(folder: Path) -> NewRepository:
    """Write the example manifests and the example CI workflows to `folder`."""
    workflows, findings = new_repository.workflow_files(folder)
    files = new_repository.example_files() | workflows
    new_repository.start_repository(folder, files)
    next_step = (
        "List your nodes in desired-state/pools.yaml, and set your own container images in the job files. "
        "Then commit the files, and run: reconciler plan"
    )
    return NewRepository(folder, list(files), next_step, findings)
