import base64
import json

import pytest

from tests.support.objects import manifest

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
    # kubectl copies the whole Secret into an annotation.
    cluster.apply(secret(stringData={"changed": OLD}))
    cli(
        "sync", repo.write("a.yaml", secret(stringData={"changed": OLD, "removed": OLD, "same": OLD}))
    ).expect(0)
    repo.write(
        "a.yaml",
        secret({"annotations": {"note": NEW}}, stringData={"changed": NEW, "added": NEW, "same": OLD}),
    )

    assert cli.json("plan", repo).expect(1).json["changes"][0]["fields"] == [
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
)
def test_no_failure_quotes_a_value(cli, cluster, repo, broken):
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
