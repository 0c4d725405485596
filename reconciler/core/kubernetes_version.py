"""Kubernetes release numbers, and the oldest release that the reconciler supports."""

import re
from typing import NamedTuple, Self

from reconciler.core.errors import Failure
from reconciler.core.objects import Json


class KubernetesVersion(NamedTuple):
    """The major and the minor number of a Kubernetes release."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return the release in a version such as `1.20`, `1.20+` or `v1.21.7-r0-CCE22.5.1`, or None."""
        match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})(?![0-9])", text)
        return cls(int(match[1]), int(match[2])) if match else None

    @classmethod
    def of_server(cls, info: Json) -> Self | None:
        """Return the release in an API server's response to `/version`, or None if it names none."""
        # Some vendors leave the numbers empty, and a build without version information says v0.0.0.
        texts = (f"{info.get('major')}.{info.get('minor')}", str(info.get("gitVersion")))
        return next((version for version in map(cls.parse, texts) if version and version.major), None)

    def check_supported(self) -> None:
        """Raise a `Failure` if this release is older than the oldest supported one."""
        if self < OLDEST_SUPPORTED:
            raise UnsupportedVersion(self)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST_SUPPORTED = KubernetesVersion(1, 20)


class UnsupportedVersion(Failure):
    """The error that is raised for a cluster that is too old."""

    def __init__(self, version: KubernetesVersion) -> None:
        super().__init__(
            "kubernetes-version",
            f"Kubernetes {version} is not supported; upgrade the cluster to {OLDEST_SUPPORTED} or later",
        )
