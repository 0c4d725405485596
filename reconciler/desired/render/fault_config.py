"""Renders a ChipPolicy as the device plugin's ConfigMap `mindx-dl-fault-config`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from reconciler.api.chip_policy import ChipPolicy, ChipPolicySpec
from reconciler.api.documents import Document, Manifest, attachment_path
from reconciler.ascend import fault_config as vendor
from reconciler.ascend.fault_levels import MANUALLY_SEPARATE
from reconciler.ascend.releases import V26_0, Release
from reconciler.core.errors import Failure

_FIELD = ("spec", "faultConfig")


def render_fault_config(
    policy: ChipPolicy,
    document: Document,
    attachments: Mapping[str, tuple[Document, ...]],
    plugin_release: Release | None = None,
) -> Manifest:
    """Return the Device Plugin's fault configuration ConfigMap for a ChipPolicy.

    The data is read from the vendor's files that `spec.faultConfig` names. The policy's `levels` and
    `escalation` are then merged into that data. Without `plugin_release`, no field of v26 is added.
    """
    spec = policy.spec
    assert spec.fault_config

    def read_table(field: str, path: str, name: str, is_valid: Callable[[Any], bool]) -> vendor.Table:
        documents = attachments.get(attachment_path(path))
        if documents is None:
            fix = f"commit the vendor's {name}, and give its path from the repository's root"
            raise Failure(
                "path", f"the repository has no readable file {path}; {fix}", document.at(*_FIELD, field)
            )
        if len(documents) != 1 or not is_valid(documents[0].body):
            message = (
                f"{path} is not the Device Plugin's {name}; "
                f"copy {name} from the package of your Device Plugin version"
            )
            raise Failure("fault-config", message, document.at(*_FIELD, field))
        return dict(documents[0].body)

    data = {}
    if path := spec.fault_config.codes:
        table = read_table("codes", path, vendor.CODES, vendor.is_code_table)
        data[vendor.CODES] = vendor.with_levels(
            table, {str(level): codes for level, codes in spec.levels.items()}
        )
    if path := spec.fault_config.customization:
        table = read_table("customization", path, vendor.CUSTOMIZATION, vendor.is_customization)
        for_v26 = plugin_release is not None and plugin_release >= V26_0
        data[vendor.CUSTOMIZATION] = _with_escalation(table, spec, for_v26=for_v26)
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": vendor.NAMESPACE, "name": vendor.NAME},
        "data": {name: json.dumps(table, indent=1) + "\n" for name, table in data.items()},
    }
    return Manifest(body, document.at(*_FIELD))


def _with_escalation(table: vendor.Table, spec: ChipPolicySpec, *, for_v26: bool) -> vendor.Table:
    """Return the Device Plugin's fault customization `table`, with the entries of `spec.escalation` added.

    An entry is added only if it lists fault codes, and if the Device Plugin accepts the entry's time period.
    The reconciler itself enforces every entry, including the entries that are not added to `table`.
    """
    by_frequency, by_duration = [], []
    for escalation in spec.escalation:
        codes, lasting = escalation.codes, escalation.lasting
        window = int(escalation.window or 0)
        if codes and escalation.times and window in vendor.WINDOWS:
            # ManuallySeparateNPU is the only level that `release` can clear in the plugin.
            level = MANUALLY_SEPARATE if escalation.moves_pods else escalation.level
            by_frequency.append(
                vendor.frequency_rule(codes, escalation.times, window, level, for_v26=for_v26)
            )
        elif codes and lasting is not None and int(lasting) in vendor.TIMEOUTS:
            by_duration.append(vendor.duration_rule(codes, int(lasting), escalation.level))
    table = vendor.with_rules(table, vendor.FREQUENCY, by_frequency)
    return vendor.with_rules(table, vendor.DURATION, by_duration)
