import os

import pytest


def seeds(variable, default, *, in_make_test, also=()):
    """The seeds of a slow random test. The first few run in `make test`, and the others in the system tier.

    There, all but the first seed and those in `also` have the marker `long`.
    A count in the environment variable, or a list such as 7,100-200, replaces the default.
    All those seeds run in `make test`.
    """
    text = os.environ.get(variable, "0")
    ranges = [part.partition("-") for part in text.split(",")]
    if text.isdecimal():
        given = range(int(text))
    else:
        given = [seed for first, _, last in ranges for seed in range(int(first), int(last or first) + 1)]

    def marks(seed):
        if given or seed < in_make_test:
            return ()
        return [pytest.mark.system] if seed in (0, *also) else [pytest.mark.system, pytest.mark.long]

    return [
        pytest.param(seed, id=f"seed {seed}", marks=marks(seed)) for seed in given or (*range(default), *also)
    ]
