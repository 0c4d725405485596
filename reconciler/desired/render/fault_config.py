"""A ChipPolicy as the Device Plugin's `mindx-dl-fault-config`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from reconciler.api.documents import Document, Manifest, attachment_path
from reconciler.api.policies import ChipPolicy, ChipPolicySpec
from reconciler.ascend import fault_config as vendor
from reconciler.ascend.fault_levels import MANUALLY_SEPARATE
from reconciler.core.errors import Failure

_FIELD = ("spec", "faultConfig")


def fault_config(
    policy: ChipPolicy, document: Document, attachments: Mapping[str, tuple[Document, ...]]
) -> Manifest:
    spec, data = policy.spec, {}
    assert spec.fault_config

    def base(field: str, path: str, name: str, is_sound: Callable[[Any], bool]) -> vendor.Table:
        found = attachments.get(attachment_path(path))
        if found is None:
            fix = f"commit the vendor's {name}, and give its path from the repository's root"
            raise Failure(
                "path", f"the repository has no readable file {path}; {fix}", document.at(*_FIELD, field)
            )
        if len(found) != 1 or not is_sound(found[0].body):
            message = f"{path} is not the Device Plugin's {name}; copy that file from your version's package"
            raise Failure("fault-config", message, document.at(*_FIELD, field))
        return dict(found[0].body)

    if path := spec.fault_config.codes:
        table = base("codes", path, vendor.CODES, vendor.is_code_table)
        data[vendor.CODES] = vendor.with_levels(
            table, {str(level): codes for level, codes in spec.levels.items()}
        )
    if path := spec.fault_config.customization:
        table = base("customization", path, vendor.CUSTOMIZATION, vendor.is_customization)
        data[vendor.CUSTOMIZATION] = _with_escalation(table, spec)
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": vendor.NAMESPACE, "name": vendor.NAME},
        "data": {name: json.dumps(table, indent=1) + "\n" for name, table in data.items()},
    }
    return Manifest(body, document.at(*_FIELD))


def _with_escalation(table: vendor.Table, spec: ChipPolicySpec) -> vendor.Table:
    """The plugin gets the rules that name codes and are within its bounds. We enforce them all."""
    by_frequency, by_duration = [], []
    for rule in spec.escalation:
        if rule.codes and rule.times and int(rule.window or 0) in vendor.WINDOWS:
            level = MANUALLY_SEPARATE if rule.vacates else rule.level  # the one level that a release can lift
            by_frequency.append(vendor.frequency_rule(rule.codes, rule.times, int(rule.window or 0), level))
        elif rule.codes and rule.lasting is not None and int(rule.lasting) in vendor.TIMEOUTS:
            by_duration.append(vendor.duration_rule(rule.codes, int(rule.lasting), rule.level))
    return vendor.with_rules(
        vendor.with_rules(table, vendor.FREQUENCY, by_frequency), vendor.DURATION, by_duration
    )
