"""The pure parts of a plan. How they meet a real server is in tests/sync."""

import pytest

from reconciler.api.documents import Manifest
from reconciler.core.findings import Location
from reconciler.core.objects import Key
from reconciler.desired import apply_order
from reconciler.desired.source.file_reader import read_documents
from reconciler.state.inventory import Sync
from reconciler.targets import history
from reconciler.targets.kubernetes.diff import ignored_fields, prune_guards
from reconciler.targets.kubernetes.diff.node_labels import Relabelling
from reconciler.targets.kubernetes.diff.rejections import locate
from reconciler.targets.revert_backoff import Backoff

APPLIED = [{"manager": "npu-reconciler.dev/app", "operation": "Apply"}]


def live(kind="ConfigMap", name="a", **metadata):
    ours = {"name": name, "uid": "1", "labels": {"npu-reconciler.dev/name": "app"}, "managedFields": APPLIED}
    return {"apiVersion": "v1", "kind": kind, "metadata": ours | metadata}


@pytest.mark.parametrize(
    ("body", "action"),
    [
        (live(), "delete"),
        (None, "forget"),
        (live(deletionTimestamp="now"), "forget"),
        (live(uid="declared"), "forget"),
        (live(labels={}), "forget"),
        (live(labels={"npu-reconciler.dev/name": "other"}), "forget"),
        (live(managedFields=[{"manager": "operator", "operation": "Update"}]), "forget"),
        (live(annotations={"npu-reconciler.dev/prune": "disabled"}), "forget"),
        (live(annotations={"kustomize.toolkit.fluxcd.io/prune": "Disabled"}), "forget"),
        (live(annotations={"argocd.argoproj.io/sync-options": "Validate=false, Prune=false"}), "forget"),
        (live(annotations={"helm.sh/resource-policy": "keep"}), "forget"),
        (live("Namespace"), "keep"),
        (live("PersistentVolumeClaim"), "keep"),
        (live("Namespace", annotations={"npu-reconciler.dev/prune": "enabled"}), "delete"),
        (
            live("Namespace", "reconciler-system", annotations={"npu-reconciler.dev/prune": "enabled"}),
            "forget",
        ),
    ],
)
def test_what_may_be_pruned(body, action):
    assert prune_guards.verdict(body, "app", {"declared"}).action == action


@pytest.mark.parametrize(("removals", "tracked", "held"), [(10, 10, False), (11, 22, False), (11, 21, True)])
def test_a_mass_deletion_is_over_half_and_over_ten(removals, tracked, held):
    assert bool(prune_guards.Brakes(uncommitted=False, allow_mass=False).hold(removals, tracked)) is held


def test_apply_order():
    keys = [
        Key("apiextensions.k8s.io", "CustomResourceDefinition", "", "a"),
        Key("scheduling.volcano.sh", "Queue", "", "a"),
        Key("", "ConfigMap", "ns", "a"),
        Key("batch.volcano.sh", "Job", "ns", "a"),
        Key("admissionregistration.k8s.io", "ValidatingWebhookConfiguration", "", "a"),
    ]
    assert sorted(keys[2:] + keys[:2], key=apply_order.apply_order) == keys


def test_only_labels_that_we_set_come_off():
    live = {"before-us": "1", "ours": "1", "ours-then-edited": "2"}
    relabelling = Relabelling({}, {"ours": "1", "ours-then-edited": "1"}, may_remove=True)
    assert relabelling.patch(live) == {"ours": None}
    assert Relabelling({"before-us": "1", "new": "1"}, {}, may_remove=True).ours_after(live) == {"new": "1"}


@pytest.mark.parametrize(
    ("fields", "message", "line"),
    [
        (["spec.containers[1].resources.limits[huawei.com/Ascend910]"], "", 7),
        (["spec.containers[1].resources.limits.huawei.com/Ascend910"], "", 7),
        (["spec.containers[1].image"], "", 4),
        ([], 'failed (ns/a; /v1, Kind=Pod): .spec.containers[name="b"].resources: expected map', 5),
        ([], "errors:\n  .spec.containers[0].name: wrong\n  .spec.x: wrong", 3),
        ([], "no path at all", 1),
    ],
)
def test_a_refusal_is_traced_to_its_line(fields, message, line):
    text = b"spec:\n containers:\n - name: a\n - name: b\n"
    text += b"   resources:\n    limits:\n     huawei.com/Ascend910: x\n"
    [document] = read_documents("a.yaml", text)
    assert locate(Manifest(document.body, document.source, document.line_of), fields, message).line == line


def test_reverts_come_later_and_later_up_to_five_minutes():
    backoff, delays = Backoff(), []
    for _ in range(9):
        backoff.note("key", 0)
        delays.append(backoff.remaining("key", 0))
    assert delays == [0, 0, 2, 6, 18, 54, 162, 300, 300]
    backoff.note("key", 601)
    assert backoff.remaining("key", 601) == 0


def test_a_fight_does_not_push_revisions_out_of_the_history():
    kept = (Sync(at=0, revision="old", result="synced"),)
    for at in range(1, 200):
        kept = history.recorded(
            kept, Sync(at=at, revision="new", result="synced", drift=True, changes={"update": 1})
        )
    assert (len(kept), history.previous(kept, "new")) == (21, "old")


def test_an_object_whose_kind_has_moved_to_another_group_is_not_pruned():
    ours = {"manager": "npu-reconciler.dev/a", "operation": "Apply"}
    metadata = {"name": "a", "uid": "1", "labels": {"npu-reconciler.dev/name": "a"}, "managedFields": [ours]}
    live = {"apiVersion": "extensions/v1beta1", "kind": "Ingress", "metadata": metadata}
    assert [prune_guards.verdict(live, "a", uids).action for uids in ((), ["1"])] == ["delete", "forget"]


def test_an_ignored_word_is_not_kept_in_a_list_that_has_shifted():
    def sent(words):
        manifest = Manifest(
            {"metadata": {}, "args": words}, Location("a"), ignored=(f"/args/{words.index('new token')}",)
        )
        return ignored_fields.resolved(manifest, {"metadata": {}, "args": ["token", "user"]}, "a")["args"]

    assert sent(["new token", "other"]) == ["token", "other"]
    assert sent(["first", "new token", "user"]) == ["first", "new token", "user"]
