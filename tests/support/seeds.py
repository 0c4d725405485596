import os

import pytest


def seeds(variable, default, *, in_make_test):
    """The seeds of a slow random test. The first few run in `make test`, and the others in the system tier.

    A count in the environment variable, or a range such as 100-200 (with both ends), replaces the default.
    All those seeds run in `make test`.
    """
    first, is_range, last = os.environ.get(variable, "0").partition("-")
    given = range(int(first), int(last) + 1) if is_range else range(int(first))
    return [
        pytest.param(
            seed, id=f"seed {seed}", marks=() if given or seed < in_make_test else pytest.mark.system
        )
        for seed in given or range(default)
    ]
