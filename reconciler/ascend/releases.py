"""The MindCluster releases whose behaviour differs, and which of them a cluster may run."""

Release = tuple[int, int]

V7_3: Release = (7, 3)
V26_0: Release = (26, 0)  # the release after v7.3
V26_1: Release = (26, 1)


def possible_releases(declared: Release | None) -> tuple[Release, ...]:
    """Return the declared release, or all the releases that we compare if none is declared."""
    return (declared,) if declared else (V7_3, V26_0, V26_1)


def format_release(release: Release) -> str:
    """Return a release as text, such as v7.3."""
    return "v{}.{}".format(*release)
