"""The pure parts of a plan. The other tests in this folder use a real API server."""

import pytest

from reconciler.api.documents import Manifest
from reconciler.core.findings import Location
from reconciler.core.objects import Key
from reconciler.desired import apply_order
from reconciler.desired.source.file_reader import read_documents
from reconciler.state.inventory import HistoryEntry
from reconciler.targets import history
from reconciler.targets.kubernetes.diff import ignored_fields, prune_guards
from reconciler.targets.kubernetes.diff.node_labels import Relabelling
from reconciler.targets.kubernetes.diff.rejections import locate
from reconciler.targets.revert_backoff import RevertBackoff

APPLIED = [{"manager": "npu-reconciler.dev/app", "operation": "Apply"}]


def live(kind="ConfigMap", name="a", **metadata):
    ours = {"name": name, "uid": "1", "labels": {"npu-reconciler.dev/name": "app"}, "managedFields": APPLIED}
    return {"apiVersion": "v1", "kind": kind, "metadata": ours | metadata}


@pytest.mark.parametrize(
    ("body", "action"),
    [
        pytest.param(live(), "delete", id="ours"),
        pytest.param(None, "forget", id="already gone"),
        pytest.param(live(deletionTimestamp="now"), "await", id="terminating"),
        pytest.param(live(deletionTimestamp="now", labels={}), "forget", id="terminating and not ours"),
        pytest.param(live(uid="declared"), "forget", id="declared under another group"),
        pytest.param(live(labels={}), "forget", id="no label"),
        pytest.param(live(labels={"npu-reconciler.dev/name": "other"}), "forget", id="another application"),
        pytest.param(
            live(managedFields=[{"manager": "operator", "operation": "Update"}]),
            "forget",
            id="label copied by a controller",
        ),
        pytest.param(
            live(annotations={"npu-reconciler.dev/prune": "disabled"}), "forget", id="our protection"
        ),
        pytest.param(
            live(annotations={"kustomize.toolkit.fluxcd.io/prune": "Disabled"}),
            "forget",
            id="Flux protection",
        ),
        pytest.param(
            live(annotations={"argocd.argoproj.io/sync-options": "Validate=false, Prune=false"}),
            "forget",
            id="Argo CD protection",
        ),
        pytest.param(live(annotations={"helm.sh/resource-policy": "keep"}), "forget", id="Helm protection"),
        pytest.param(live("Namespace"), "keep", id="Namespace"),
        pytest.param(live("PersistentVolumeClaim"), "keep", id="claim"),
        pytest.param(
            live("Namespace", annotations={"npu-reconciler.dev/prune": "enabled"}),
            "delete",
            id="Namespace with prune enabled",
        ),
        pytest.param(
            live("Namespace", "reconciler-system", annotations={"npu-reconciler.dev/prune": "enabled"}),
            "forget",
            id="our state namespace",
        ),
    ],
)
def test_what_may_be_pruned(body, action):
    assert prune_guards.decide_prune(body, "app", {"declared"}).action == action


@pytest.mark.parametrize(
    ("removals", "tracked", "blocked"),
    [
        pytest.param(10, 10, False, id="ten"),
        pytest.param(11, 22, False, id="half"),
        pytest.param(11, 21, True, id="over half and over ten"),
    ],
)
def test_a_mass_deletion_is_over_half_and_over_ten(removals, tracked, blocked):
    assert bool(prune_guards.PruneLimits().blocked_reason(removals, tracked)) is blocked


def test_apply_order():
    keys = [
        Key("apiextensions.k8s.io", "CustomResourceDefinition", "", "a"),
        Key("scheduling.volcano.sh", "Queue", "", "a"),
        Key("", "ConfigMap", "ns", "a"),
        Key("batch.volcano.sh", "Job", "ns", "a"),
        Key("admissionregistration.k8s.io", "ValidatingWebhookConfiguration", "", "a"),
    ]
    assert sorted(keys[2:] + keys[:2], key=apply_order.apply_order) == keys


def test_only_labels_that_we_set_are_removed():
    live = {"before-us": "1", "ours": "1", "ours-then-edited": "2"}
    relabelling = Relabelling({}, {"ours": "1", "ours-then-edited": "1"}, may_remove=True)
    assert relabelling.patch(live) == {"ours": None}
    assert Relabelling({"before-us": "1", "new": "1"}, {}, may_remove=True).ours_after(live) == {"new": "1"}


@pytest.mark.parametrize(
    ("fields", "message", "line"),
    [
        pytest.param(
            ["spec.containers[1].resources.limits[huawei.com/Ascend910]"], "", 7, id="key in brackets"
        ),
        pytest.param(["spec.containers[1].resources.limits.huawei.com/Ascend910"], "", 7, id="key with dots"),
        pytest.param(["spec.containers[1].image"], "", 4, id="missing field"),
        pytest.param(
            [],
            'failed (ns/a; /v1, Kind=Pod): .spec.containers[name="b"].resources: expected map',
            5,
            id="item by name",
        ),
        pytest.param(
            [], "errors:\n  .spec.containers[0].name: wrong\n  .spec.x: wrong", 3, id="first of several paths"
        ),
        pytest.param([], "no path at all", 1, id="no path"),
    ],
)
def test_a_refusal_is_traced_to_its_line(fields, message, line):
    text = b"spec:\n containers:\n - name: a\n - name: b\n"
    text += b"   resources:\n    limits:\n     huawei.com/Ascend910: x\n"
    [document] = read_documents("a.yaml", text)
    assert locate(Manifest(document.body, document.source, document.line_of), fields, message).line == line


def test_reverts_come_later_and_later_up_to_five_minutes():
    backoff, delays = RevertBackoff(), []
    for _ in range(9):
        backoff.record_revert("key", 0)
        delays.append(backoff.remaining("key", 0))
    assert delays == [0, 0, 2, 6, 18, 54, 162, 300, 300]
    backoff.record_revert("key", 601)
    assert backoff.remaining("key", 601) == 0


def test_a_fight_does_not_push_revisions_out_of_the_history():
    kept = (HistoryEntry(at=0, revision="old", result="synced"),)
    for at in range(1, 200):
        kept = history.with_entry(
            kept, HistoryEntry(at=at, revision="new", result="synced", drift=True, changes={"update": 1})
        )
    assert (len(kept), history.previous_revision(kept, "new")) == (21, "old")


def test_an_object_whose_kind_has_moved_to_another_group_is_not_pruned():
    ours = {"manager": "npu-reconciler.dev/a", "operation": "Apply"}
    metadata = {"name": "a", "uid": "1", "labels": {"npu-reconciler.dev/name": "a"}, "managedFields": [ours]}
    live = {"apiVersion": "extensions/v1beta1", "kind": "Ingress", "metadata": metadata}
    assert [prune_guards.decide_prune(live, "a", uids).action for uids in ((), ["1"])] == ["delete", "forget"]


def test_an_ignored_word_is_not_kept_in_a_list_that_has_shifted():
    def sent(words):
        manifest = Manifest(
            {"metadata": {}, "args": words}, Location("a"), ignored=(f"/args/{words.index('new token')}",)
        )
        return ignored_fields.body_to_apply(manifest, {"metadata": {}, "args": ["token", "user"]}, "a")[
            "args"
        ]

    assert sent(["new token", "other"]) == ["token", "other"]
    assert sent(["first", "new token", "user"]) == ["first", "new token", "user"]
