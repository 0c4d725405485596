"""`validate`: checks a repository with no cluster. The other commands that read a repository start here."""

from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.targets.outcome import Outcome


def validate_repository(loader: Loader, outcome: Outcome) -> Desired | None:
    """Load the repository and put its findings in `outcome`. Return None if any finding is an error."""
    desired = loader.load()
    outcome.describe(desired)
    return None if outcome.failed else desired
