import time


def until(look, timeout=60):
    """What `look` returns, once that is true."""
    deadline = time.monotonic() + timeout
    while not (seen := look()):
        assert time.monotonic() < deadline, f"not true within {timeout}s: {look.__code__}"
        time.sleep(0.05)
    return seen
