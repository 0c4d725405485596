"""The `validate` command: checks a repository for errors, without connecting to a cluster.

`plan`, `sync` and `render` run the same check as their first step.
"""

from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.targets.outcome import Outcome


def validate_repository(loader: Loader, outcome: Outcome) -> Desired | None:
    """Load and validate the repository, and put the findings in `outcome`.

    Return the loaded revision, or None if any finding is an error.
    """
    desired = loader.load()
    outcome.describe(desired)
    return None if outcome.failed else desired
