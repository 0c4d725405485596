import time


def until(look, timeout=60):
    """What `look` returns, once that is true."""
    deadline, pause = time.monotonic() + timeout, 0.03
    while not (seen := look()):
        assert time.monotonic() < deadline, f"not true within {timeout}s: {look.__code__}"
        time.sleep(pause := min(1.2 * pause, 0.2))
    return seen
