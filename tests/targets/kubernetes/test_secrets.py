import base64
import json

import pytest

from tests.support.objects import annotated, config_map, manifest
from tests.support.waiting import until

OLD, NEW, NUMBER = "canary-one-3f9a", "canary-two-77c1", 918273645546372819


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def secret(metadata=None, **fields):
    return manifest("v1", "Secret", "token", metadata, **fields)


def assert_silent(*texts):
    for canary in (OLD, NEW, str(NUMBER), encoded(OLD), encoded(NEW)):
        assert canary not in "".join(texts)


def everything_printed(cli, repo):
    results = [
        cli(command, repo, "-o", form)
        for command in ("validate", "render", "plan", "sync")
        for form in ("text", "json")
    ]
    return results[-1], "".join(result.out + result.err for result in results)


def test_a_diff_names_the_keys_and_no_value(cli, cluster, repo):
    """See argoproj/argo-cd#897."""
    # kubectl copies the whole Secret into an annotation.
    cluster.apply(secret(stringData={"changed": OLD}))
    cli(
        "sync", repo.write("a.yaml", secret(stringData={"changed": OLD, "removed": OLD, "same": OLD}))
    ).expect(0)
    repo.write(
        "a.yaml",
        secret({"annotations": {"note": NEW}}, stringData={"changed": NEW, "added": NEW, "same": OLD}),
    )

    fields = cli.json("plan", repo).expect(1).json["changes"][0]["fields"]
    assert [{key: field[key] for key in ("path", "from", "to")} for field in fields] == [
        {"path": "/data/added", "from": None, "to": "***"},
        {"path": "/data/changed", "from": "***", "to": "***"},
        {"path": "/data/removed", "from": "***", "to": None},
        {"path": "/metadata/annotations/note", "from": None, "to": "***"},
    ]
    last, printed = everything_printed(cli, repo)
    last.expect(0)
    assert_silent(printed, cli.json("status").out, json.dumps(cluster.state("inventory-default")))
    assert cluster.get("secret", "token")["data"] == {
        "added": encoded(NEW),
        "changed": encoded(NEW),
        "same": encoded(OLD),
    }


@pytest.mark.parametrize(
    "broken",
    [
        secret(stringData={"key": NUMBER}),
        secret(data={"key": OLD}),
        secret(stringData={"key": OLD}, immutable=OLD),
        secret(stringdata={"key": OLD}),
        secret(stringData=OLD),
        secret(stringData={"bad key": OLD}),
        secret(type="kubernetes.io/dockerconfigjson", stringData={".dockerconfigjson": OLD}),
        secret(stringData={"key": OLD}) | {"apiVersion": "core/v1"},
        f'apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nstringData:\n  key: "{OLD}\n',
    ],
    ids=[
        "number as value",
        "not base64",
        "value in another field",
        "misspelled field",
        "text instead of mapping",
        "invalid key",
        "invalid docker config",
        "wrong apiVersion",
        "invalid YAML",
    ],
)
def test_no_failure_quotes_a_value(cli, cluster, repo, broken):
    """See argoproj/argo-cd#16193."""
    last, printed = everything_printed(cli, repo.write("a.yaml", broken))
    assert last.expect(2).json["findings"][0]["source"]["file"] == "a.yaml"
    assert_silent(printed)


def test_a_secrets_digests_are_keyed_and_still_spare_the_dry_run(cli, cluster, repo):
    def digests():
        cli("sync", repo).expect(0)
        [entry] = cluster.state("inventory-default")["entries"]
        return {entry["sent"], entry["live"]}

    repo.write("a.yaml", secret(stringData={"key": OLD})).commit()
    first = digests()
    with cluster.audited() as requests:
        cli("sync", repo).expect(0)
    assert (requests.writes, requests.dry_runs) == ([], [])
    cluster.kubectl("delete", "secret", "digest-key", "-n", "reconciler-system")
    second = digests()
    assert "" not in first | second
    assert not first & second

    cluster.patch("secret", "token", {"stringData": {"key": NEW}})
    cli("plan", repo).expect(1)


def test_no_path_of_the_loop_lets_a_value_out(cli, cluster, repo, run):
    """Adoption, drift, a refused edit, a recreation, a hook, a rollback and a file that does not parse."""
    repo.write("b.yaml", config_map("b"))
    cluster.apply(secret(stringData={"key": OLD, "dropped": NEW}))
    first = repo.write("a.yaml", secret(stringData={"key": OLD})).commit()
    printed = [cli("plan", repo).expect(1), cli.json("plan", repo)]
    loop = run(repo, "--rev", "main").says("synced")
    cluster.patch("secret", "token", {"stringData": {"key": NEW, "added": NEW}})
    until(lambda: cluster.get("secret", "token")["data"] == {"key": encoded(OLD)})

    retyped = {"type": "example.com/other", "stringData": {"key": NEW}}
    hook = manifest(
        "v1",
        "Secret",
        "hook",
        annotated(argo_hook="PreSync"),
        type="kubernetes.io/dockerconfigjson",
        stringData={".dockerconfigjson": NEW},
    )
    for documents, told in [
        ([secret(**retyped)], "a part of"),
        ([secret(annotated(our_recreate="enabled"), **retyped)], "synced"),
        ([secret(annotated(our_recreate="enabled"), type=retyped["type"]), hook], "nothing of"),
        ([f"apiVersion: v1\nkind: Secret\nstringData: {{key: [{NEW}}}"], "nothing of"),
    ]:
        repo.write("a.yaml", *documents)
        printed += [cli("plan", repo, "--prune"), cli.json("plan", repo, "--prune")]
        loop.says(f"{told} {repo.commit()[:7]}")
    printed.append(cli("rollback", "--to", first, "--wait").expect(0))
    printed += [cli(command, "-o", form) for command in ("status", "history") for form in ("text", "json")]
    stored = [
        cluster.state("inventory-default"),
        cluster.state("controls"),
        cluster.items("leases", "reconciler-system"),
        cluster.items("events", ""),
    ]
    assert_silent(loop.log, json.dumps(stored), *(result.out + result.err for result in printed))
