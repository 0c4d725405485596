import os

import pytest


def seeds(variable, default, *, in_make_test):
    """The seeds of a slow random test. The first few run in `make test`, and the others in the system tier.

    A number in the environment variable replaces the default, and all those seeds run in `make test`.
    """
    given = int(os.environ.get(variable, 0))
    return [
        pytest.param(
            seed, id=f"seed {seed}", marks=() if given or seed < in_make_test else pytest.mark.system
        )
        for seed in range(given or default)
    ]
