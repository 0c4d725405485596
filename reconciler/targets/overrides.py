"""The flags with which an operator sets a guard or a shortcut aside."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Overrides:
    adopt: bool = False
    prune_uncommitted: bool = False
    allow_empty: bool = False
    allow_mass_prune: bool = False
    full: bool = False
    timeout: float = 300  # seconds that one sync may wait, in all
    allow_restart: bool = False
