"""Reads the `allow` annotation, which turns off chosen validation rules for one object."""

from collections.abc import Mapping

from reconciler.core import well_known


def waived_rules(annotations: Mapping[str, str | None]) -> set[str]:
    """Return the names of the validation rules that an object's `allow` annotation turns off."""
    listed = annotations.get(well_known.ALLOW) or ""
    return {rule.strip().lower() for rule in listed.split(",")} - {""}
