"""What one set of policies would do now that another would not."""

from reconciler.capacity.results import Consequences
from reconciler.state.ledger import Ledger, Move


def consequences(before: Ledger, after: Ledger) -> Consequences:
    old, new = ({move.uid: move for move in each.open_moves} for each in (before, after))
    held, holds = ({isolation.identity: isolation for isolation in each.isolated} for each in (before, after))

    return Consequences(
        [move for uid, move in new.items() if uid not in old or _gist(old[uid]) != _gist(move)],
        [each for identity, each in holds.items() if identity not in held],
        [move for uid, move in old.items() if uid not in new],
        [each for identity, each in held.items() if identity not in holds],
    )


def _gist(move: Move) -> tuple[bool, str]:
    return move.state == "blocked", move.mode
