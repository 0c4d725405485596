"""After any history of commits and of edits by other tools, a sync converges, or says why it cannot.

The API server is the oracle: an object must equal what a dry-run create of its manifest returns.
`HISTORY_SEEDS=500` or `HISTORY_SEEDS=100-200` selects the histories.
"""

import copy
import json
import os
import re
import subprocess
from contextlib import closing
from typing import NamedTuple

import pytest

from tests.support.histories import Commit, Edit, Sync, history
from tests.support.objects import chart
from tests.support.seeds import seeds
from tests.support.variants import KINDS, PRUNE, RECREATE, Variant, aspects_of, merged, widget_definition
from tests.support.waiting import until

SYNCS = 3
# Each of these histories has a rare situation that the first ones lack.
REGRESSIONS = (19, 23, 50, 70, 75, 86, 134, 189, 214, 265, 459, 467)
ADDRESSES = "/apis/networking.k8s.io/v1/ipaddresses"
LABEL = {"metadata": {"labels": {"npu-reconciler.dev/name": "default"}}}
REMEDY = re.compile(
    r"[;.,] (or |to [^,;]+, )?(add|annotate|change|delete|remove|restore|revert|set|undo) ", re.I
)
# How the server refuses an object's content. Any other error of another tool is a mistake in this test.
REFUSAL = re.compile(
    r"is invalid|is forbidden|Invalid value|typed (patch|live)|duplicate nodePort|not declared in schema"
)

# The server records these about every object. `status` is not compared either.
BOOKKEEPING = ("namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
CONTROLLER_ANNOTATIONS = (
    "deployment.kubernetes.io/revision",  # counts a Deployment's rollouts
    "deprecated.daemonset.template.generation",  # counts a DaemonSet's rollouts
    "autoscaling.alpha.kubernetes.io/conditions",  # an autoscaler's status, as autoscaling/v1 shows it
)
# The server adds this `rollingUpdate` only if `type` is not given. It means the same as none.
ROLLING_UPDATE_DEFAULT = {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}
# The server generates these labels, and a selector, from a Job's UID and name.
JOB_LABELS = (
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
    "job-name",
    "batch.kubernetes.io/job-name",
)


def comparable(body, declared):
    """Return an object without what may differ from a new one. `declared` is its manifest."""
    body = copy.deepcopy(body)
    body.pop("status", None)
    metadata, spec = body["metadata"], body.get("spec", {})
    _drop(metadata, BOOKKEEPING)
    _drop(metadata.setdefault("annotations", {}), CONTROLLER_ANNOTATIONS)
    if body["kind"] == "Service":
        _mask_allocations(spec, declared["spec"])
    if body["kind"] == "Job":
        del spec["selector"]
        _drop(spec["template"]["metadata"]["labels"], JOB_LABELS)
        _drop(metadata.get("labels", {}), JOB_LABELS)  # a Job that had no labels got those of its pods
    if body["kind"] == "StatefulSet" and spec["updateStrategy"] == ROLLING_UPDATE_DEFAULT:
        del spec["updateStrategy"]["rollingUpdate"]
    if "replicas" not in declared.get("spec", {}):
        spec.pop("replicas", None)  # left to whoever scales the workload: docs/switching.md, "Adoption"
    for container, wanted in zip(_containers(body), _containers(declared), strict=False):
        # The default for an earlier image stays, so that no pod restarts: docs/switching.md, "Adoption".
        if "imagePullPolicy" not in wanted and container["imagePullPolicy"] in ("Always", "IfNotPresent"):
            del container["imagePullPolicy"]
    return body


def _mask_allocations(spec, declared):
    """Hide the addresses and ports that git leaves to the server, but not whether there are any."""
    if "clusterIP" not in declared and spec.get("clusterIP", "None") != "None":
        spec["clusterIP"] = spec["clusterIPs"] = "allocated"
    _drop(spec, ("ipFamilies", "ipFamilyPolicy"))  # chosen once, together with the address
    if "healthCheckNodePort" in spec:
        spec["healthCheckNodePort"] = "allocated"
    if "nodePort" not in declared["ports"][0]:
        for port in spec.get("ports", []):
            if "nodePort" in port:
                port["nodePort"] = "allocated"


def _drop(mapping, keys):
    for key in keys:
        mapping.pop(key, None)


def _containers(body):
    if not (path := KINDS[body["kind"]].pod_path):
        return []
    for key in path.split("."):
        body = body[key]
    return body["spec"]["containers"]


def differences(live, fresh, path=""):
    """Return both values of each field that differs, by path."""
    if isinstance(live, dict) and isinstance(fresh, dict):
        children = [(key, live.get(key), fresh.get(key)) for key in live | fresh]
    elif isinstance(live, list) and isinstance(fresh, list) and len(live) == len(fresh):
        children = [(index, *pair) for index, pair in enumerate(zip(live, fresh, strict=True))]
    else:
        return {} if live == fresh else {path: (live, fresh)}
    found = {}
    for key, left, right in children:
        found |= differences(left, right, f"{path}/{key}")
    return found


def describe(found):
    shown = [
        f"{path} is {json.dumps(live):.100}, not {json.dumps(fresh):.100}"
        for path, (live, fresh) in list(found.items())[:3]
    ]
    if len(found) > len(shown):
        shown.append(f"and {len(found) - len(shown)} more")
    return "; ".join(shown)


def merge_patch(before, after):
    """Return the patch between two manifests. It removes no key of a map that `before` does not have."""
    patch = {}
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and (isinstance(new, dict) or key in ("labels", "annotations")):
            if inner := merge_patch(old, new or {}):
                patch[key] = inner
        elif old != new:
            patch[key] = new
    return patch


def exclusive_values(body):
    """Return the address and the node ports of a Service. No other Service can have them."""
    if body["kind"] != "Service":
        return set()
    spec = body["spec"]
    return {spec.get("clusterIP"), *(port.get("nodePort") for port in spec.get("ports", []))} - {None, "None"}


def uid_of(body):
    """Return the object's UID, or None if the object is gone or is being deleted."""
    return body["metadata"]["uid"] if body and "deletionTimestamp" not in body["metadata"] else None


def has_label(body):
    return LABEL["metadata"]["labels"].items() <= body["metadata"].get("labels", {}).items()


class Server:
    """The objects in a test's namespace, each read in the API version of its manifest."""

    def __init__(self, cluster):
        self.api, self.namespace = cluster.api, cluster.namespace

    def _collection(self, body, namespace):
        root = "/apis" if "/" in body["apiVersion"] else "/api"
        return f"{root}/{body['apiVersion']}/namespaces/{namespace}/{KINDS[body['kind']].plural}"

    def path(self, body):
        return f"{self._collection(body, self.namespace)}/{body['metadata']['name']}"

    def get(self, body):
        return self.api.request("GET", self.path(body))

    def delete(self, body):
        self.api.request("DELETE", self.path(body), {"propagationPolicy": "Background"})
        until(lambda: not self.get(body))

    def fresh(self, declared):
        """Return what a create of the manifest gives, in another namespace."""
        body = merged(copy.deepcopy(declared), LABEL)
        has_exclusive_values = bool(exclusive_values(body))
        if has_exclusive_values:  # The live object has them, so the server would refuse a second one.
            body["spec"].pop("clusterIP", None)
            for port in body["spec"]["ports"]:
                port.pop("nodePort", None)
        path = f"{self._collection(body, 'default')}?dryRun=All&fieldValidation=Strict"
        created = self.api.request("POST", path, body)
        if has_exclusive_values:
            for port, wanted in zip(created["spec"]["ports"], declared["spec"]["ports"], strict=True):
                port |= wanted
            if address := declared["spec"].get("clusterIP"):
                created["spec"] |= {"clusterIP": address, "clusterIPs": [address]}
        return comparable(created, declared)

    def replaced(self, declared):
        """Return the answer to a dry run of `kubectl replace`: the object, or a Status."""

        def attempt():
            live = self.get(declared)
            body = merged(declared, LABEL)
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
            if body["kind"] == "Job":  # Without its generated fields, every replace of a Job is refused.
                labels = live["spec"]["template"]["metadata"]["labels"]
                generated = {
                    "selector": live["spec"]["selector"],
                    "template": {"metadata": {"labels": labels}},
                }
                body = merged(body, {"spec": generated})
            answer = self.api.send("PUT", f"{self.path(body)}?dryRun=All", body)
            return answer.status != 409 and answer.json()

        return until(attempt)


class Person:
    """Makes edits with other tools. Each method returns whether the edit was accepted."""

    def __init__(self, cluster, bin_dir, folder):
        self._server, self._folder = Server(cluster), folder
        scope = [f"--kubeconfig={cluster.home.kubeconfig}", f"--namespace={cluster.namespace}"]
        self._kubectl = [bin_dir / "kubectl", *scope, f"--cache-dir={cluster.home.run}/kubectl"]
        self._helm = ["helm", *scope]
        self._environment = os.environ | {"KUBECACHEDIR": f"{cluster.home.run}/kubectl"}

    def make(self, edit):
        declared, wanted = edit.declared.build(), edit.wanted.build()
        match edit.tool.split():
            case ["kubectl", "apply", *options]:
                return self._apply(wanted, options)
            case ["helm", *options]:
                return self._upgrade(wanted, options)
            case ["edit"]:
                return self._edit(declared, wanted)
            case ["patch", *options]:
                is_strategic = not options and wanted["kind"] != "Widget"
                return self._patch(wanted, merge_patch(declared, wanted), "kubectl-patch", is_strategic)
        self._server.delete(declared)
        return True

    def _run(self, command, stdin=""):
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=self._environment)
        assert done.returncode == 0 or REFUSAL.search(done.stderr), done.stderr
        return done.returncode == 0

    def _apply(self, body, options):
        force = ["--force-conflicts"] if options else []
        return self._run([*self._kubectl, "apply", *options, *force, "-f", "-"], json.dumps(body))

    def _upgrade(self, body, options):
        """Install or upgrade a release that has only this object."""
        release = body["metadata"]["name"]
        folder = self._folder / release
        (folder / "templates").mkdir(parents=True, exist_ok=True)
        (folder / "Chart.yaml").write_text(json.dumps(chart(release)))
        (folder / "templates/object.yaml").write_text(json.dumps(body, indent=1))
        options = options or ["--server-side=true", "--force-conflicts"]
        options += ["--install", "--take-ownership", "--disable-openapi-validation"]
        return self._run([*self._helm, "upgrade", release, folder, *options])

    def _edit(self, declared, wanted):
        """Rewrite whole blocks of `spec`, as in an editor, so that their defaults go too."""
        patch, live = merge_patch(declared, wanted), self._server.get(wanted)
        if live and "spec" in patch and wanted["kind"] != "Job":
            rewritten = live["spec"] | {key: wanted["spec"].get(key) for key in patch["spec"]}
            patch["spec"] = merge_patch(live["spec"], rewritten)
        return self._patch(wanted, patch, "kubectl-edit", is_strategic=False)

    def _patch(self, body, patch, manager, is_strategic):
        content = f"application/{'strategic-' if is_strategic else ''}merge-patch+json"
        path = f"{self._server.path(body)}?fieldManager={manager}"
        answer = self._server.api.send("PATCH", path, patch, content=content)
        assert answer.status in (200, 404) or REFUSAL.search(answer.data.decode()), answer.data
        return answer.status == 200


class Synced(NamedTuple):
    """An object at the last time that it equalled its manifest."""

    variant: Variant
    uid: str


class Obstacle(NamedTuple):
    """Why no write can make an object equal its manifest. A report must have one of the `words`."""

    words: set
    is_refusal: bool = True
    holder: tuple | None = None  # the Service that has the object's address or node port


class Replay:
    """Plays a history, and checks the properties at each of its syncs."""

    def __init__(self, cli, repo, server, person):
        self.cli, self.repo, self.server, self.person = cli, repo, server, person
        self.declared = {}
        self.seen = {}  # the last manifest of every object that git has ever declared
        self.synced = {}
        self.edited = set()  # the objects that a person wrote to since they were synced
        self.obstacles = {}
        self.log = []

    def play(self, step):
        match step:
            case Commit():
                self.log.append(str(step))
                self.declared = {variant.key: variant for variant in step.objects}
                self.seen |= {variant.key: variant.build() for variant in step.objects}
                self.repo.write("objects.yaml", *(self.seen[key] for key in self.declared)).commit()
            case Edit():
                self.log.append(str(step))
                if self.person.make(step):
                    self.edited.add(step.wanted.key)
                else:
                    self.log[-1] += " (refused)"
            case Sync():
                self.converge()
                for key in self.obstacles if step.deletes_refused else ():
                    self.log.append(f"delete: {' '.join(key)}")
                    self.server.delete(self.seen[key])

    def converge(self, *options):
        fresh = {key: self.server.fresh(self.seen[key]) for key in self.declared}
        live = self._read()
        for _ in range(SYNCS):
            before, result = live, self.cli.json("sync", self.repo, *options)
            live = self._read()
            self.log.append(f"{' '.join(('sync', *options))}: exit {result.code}")
            self._fail_on(list(self._wrong_deletions(before, live)), result)
            unequal = {
                key: found
                for key in self.declared
                if (found := differences(live[key] and comparable(live[key], self.seen[key]), fresh[key]))
            }
            self.obstacles = {
                key: obstacle
                for key in unequal
                if (obstacle := self._obstacle(key, live, fresh[key], unequal))
            }
            problems = list(self._problems(result, live, unequal))
            for key in self.declared.keys() - unequal.keys():
                self.synced[key] = Synced(self.declared[key], uid_of(live[key]))
                self.edited.discard(key)
            if not problems:
                self.log[-1] += "".join(f", {name} is excused" for _, name in self.obstacles)
                return
        self._fail_on(problems, result)

    def close(self):
        for body in self.seen.values():
            self.server.api.request("DELETE", self.server.path(body), {"propagationPolicy": "Background"})

    def _read(self):
        return {key: body if uid_of(body := self.server.get(self.seen[key])) else None for key in self.seen}

    def _has_opted_in(self, key):
        needed = {RECREATE, PRUNE} if key[0] == "PersistentVolumeClaim" else {RECREATE}
        return needed <= self.declared[key].opt_ins

    def _is_changed_in_git(self, key):
        return key not in self.synced or self.synced[key].variant.build() != self.seen[key]

    def _is_protected(self, key):
        annotations = self.seen[key]["metadata"].get("annotations") or {}
        return key[0] == "PersistentVolumeClaim" and PRUNE not in annotations

    def _must_be_pruned(self, key, body):
        """Return whether an object that left git passes the guards of docs/sync.md, "Prune"."""
        if key not in self.synced or self.synced[key].uid != uid_of(body) or self._is_protected(key):
            return False
        return has_label(body) or key not in self.edited  # `labels: null` in an edit removes the label

    def _wrong_deletions(self, before, live):
        for key, body in before.items():
            if not body or uid_of(body) == uid_of(live[key]):
                continue
            if key not in self.declared:
                if self._is_protected(key):
                    yield key, "was pruned without an opt-in"
                elif not has_label(body):
                    yield key, "was pruned, although it did not have the reconciler's label"
            elif not self._has_opted_in(key):
                yield key, "lost its UID without an opt-in"
            elif not self._is_changed_in_git(key):
                yield key, "lost its UID, although git did not change it"

    def _obstacle(self, key, live, fresh, unequal):
        """Return what the server really puts in the way of an object, or None if a plain write would do."""
        declared = self.seen[key]
        for other, body in live.items():
            if other != key and body and (taken := exclusive_values(body) & exclusive_values(declared)):
                return Obstacle({"nodePort", "clusterIP", *map(str, taken)}, holder=other)
        if not live[key]:
            return None
        answer = self.server.replaced(declared)
        if answer["kind"] == "Status":
            assert REFUSAL.search(answer["message"]), answer
            if "duplicate nodePort" in answer["message"]:  # an internal error, which lists no causes
                return Obstacle({"nodePort"})
            paths = [cause["field"] for cause in answer["details"]["causes"]]
            return Obstacle({re.findall(r"[A-Za-z]+", path)[-1] for path in paths})
        kept = differences(comparable(answer, declared), fresh)
        if unequal[key].keys() <= kept.keys():
            return Obstacle({re.findall(r"[A-Za-z]+", path)[-1] for path in unequal[key]}, is_refusal=False)
        return None

    def _problems(self, result, live, unequal):
        for key, found in unequal.items():
            if key in self.obstacles:
                yield from self._bad_excuses(key, result)
            elif not live[key]:
                yield key, "is missing, and nothing is in its way"
            else:
                yield key, f"differs from a new one: {describe(found)}"
        leftovers = [key for key in live if key not in self.declared and self._must_be_pruned(key, live[key])]
        # An object that only a leftover is in the way of, is no reason to keep that leftover.
        refusals = [found for found in self.obstacles.values() if found.is_refusal]
        if all(refusal.holder in leftovers for refusal in refusals):
            for key in leftovers:
                yield key, "left git, and was not pruned"
        if not unequal and result.code != 0 and not any(live[key] for key in live.keys() - self.declared):
            yield ("sync",), f"exits {result.code}, although the cluster matches git"

    def _bad_excuses(self, key, result):
        obstacle = self.obstacles[key]
        is_caused_by_git = key in self.synced and key not in self.edited and self._is_changed_in_git(key)
        if obstacle.is_refusal and not obstacle.holder and is_caused_by_git and self._has_opted_in(key):
            yield key, "has opted in, and was not recreated"
        reports = [finding["message"] for finding in result.json["findings"] if key[1] in finding["message"]]
        reports += [
            change["reason"]
            for change in result.json["changes"]
            if (change["kind"], change["name"]) == key and change["result"] in ("failed", "skipped")
        ]
        text = "\n".join(reports)
        if not any(word in text for word in obstacle.words):
            yield key, f"cannot converge, and no report names it with any of {sorted(obstacle.words)}"
        elif not REMEDY.search(text):
            yield key, "cannot converge, and its report names no remedy"

    def _fail_on(self, problems, result):
        if not problems:
            return
        lines = [f"{' '.join(key)} {problem}" for key, problem in problems]
        lines += ["", "The history:", *self.log, "", "The last sync:"]
        lines += [
            "{action} {kind} {name}: {result} {reason:.400}".format(**change)
            for change in result.json["changes"]
        ]
        lines += ["{severity} {rule}: {message:.400}".format(**found) for found in result.json["findings"]]
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.fixture
def server(cluster):
    """The test's namespace, in a cluster that serves Widgets."""
    definition = widget_definition()
    if not cluster.get("crd", definition["metadata"]["name"]):
        cluster.server_side_apply(definition)
    group = definition["spec"]["group"]
    until(lambda: all(cluster.api.request("GET", f"/apis/{group}/{name}/widgets") for name in ("v1", "v2")))
    # The server can keep the address of an earlier history's Service allocated after its deletion.
    for address in cluster.api.request("GET", ADDRESSES)["items"]:
        if re.fullmatch(r"10\.96\.0\.10\d", name := address["metadata"]["name"]):
            cluster.api.request("DELETE", f"{ADDRESSES}/{name}")
    return Server(cluster)


@pytest.mark.parametrize("seed", seeds("HISTORY_SEEDS", 8, in_make_test=2, also=REGRESSIONS))
def test_a_sync_converges_or_names_the_obstacle(
    seed, cli, cluster, repo, server, programs, bin_dir, tmp_path
):
    with closing(Replay(cli, repo, server, Person(cluster, bin_dir, tmp_path / "charts"))) as replay:
        for step in history(seed):
            replay.play(step)
        replay.converge("--full")  # What the digests had skipped must not be changed or recreated now.


@pytest.mark.system
def test_the_server_accepts_every_variant(server):
    for kind in KINDS:
        for aspect, variants in aspects_of(kind).items():
            for choice in variants:
                assert server.fresh(Variant(kind, "item", 1, {aspect: choice}).build())["kind"] == kind
