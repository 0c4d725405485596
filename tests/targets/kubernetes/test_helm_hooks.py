"""Hooks that tell an install from an upgrade, suspended hooks, and the validation of hooks."""

import json

import pytest

from tests.support.objects import annotated, batch_job, chart, config_map, pod_template

pytestmark = pytest.mark.system


def hooks_of(result):
    return [(hook["phase"], hook["name"]) for hook in result.json["hooks"]]


def migrate(name="migrate", **metadata):
    return config_map(name, annotated(helm_hook="post-install,pre-upgrade") | metadata)


def hook_job(name, metadata, **spec):
    return batch_job(name, metadata, 1, pod_template(0), backoffLimit=0, **spec)


def test_the_first_sync_is_an_install_until_it_succeeds(cli, cluster, repo):
    check = hook_job("check", annotated(helm_hook="post-install", helm_hook_weight="1"))
    repo.write("hooks.yaml", migrate(), check).write("a.yaml", config_map("database")).commit()
    install = [("PostSync", "migrate"), ("PostSync", "check")]
    assert hooks_of(cli.json("sync", repo, "--timeout", "100ms").expect(1)) == install
    assert cluster.value("database")
    repo.commit()
    with cluster.ending_pods():
        assert hooks_of(cli.json("sync", repo).expect(0)) == install
    repo.write("a.yaml", config_map("renamed")).commit()
    assert hooks_of(cli.json("sync", repo).expect(0)) == [("PreSync", "migrate")]


def test_adopting_a_release_is_an_upgrade_even_when_it_is_retried(cli, cluster, repo):
    cluster.apply(config_map("database", key="old"))
    repo.write("a.yaml", hook_job("check", annotated(helm_hook="post-install,pre-upgrade")))
    repo.write("b.yaml", config_map("database"), config_map("new")).commit()
    for _ in range(2):
        assert hooks_of(cli.json("sync", repo, "--timeout", "100ms").expect(1)) == [("PreSync", "check")]


def test_a_chart_that_is_added_later_is_installed(cli, cluster, repo, programs):
    def add_chart(name):
        repo.write(f"charts/{name}/Chart.yaml", json.dumps(chart(name)))
        repo.write(f"charts/{name}/templates/a.yaml", config_map(name))
        repo.write(f"charts/{name}/templates/hook.yaml", migrate(f"{name}-hook")).commit()
        return hooks_of(cli.json("sync", repo).expect(0))

    assert add_chart("old") == [("PostSync", "old-hook")]
    assert add_chart("new") == [("PreSync", "old-hook"), ("PostSync", "new-hook")]


def test_a_rendered_release_is_recognized_by_its_label(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", config_map("a"))).expect(0)
    labels = {"app.kubernetes.io/instance": "db"}
    repo.write("db.yaml", config_map("db", {"labels": labels}), migrate(labels=labels), migrate("other"))
    assert hooks_of(cli.json("plan", repo).expect(1)) == [("PreSync", "other"), ("PostSync", "migrate")]


def test_a_suspended_hook_is_neither_waited_for_nor_deleted(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", config_map("a"))).expect(0)
    metadata = annotated(argo_hook="Sync", argo_sync_wave="99", argo_hook_delete_policy="HookSucceeded")
    repo.write("a.yaml", config_map("b"), hook_job("by-hand", metadata, suspend=True)).commit()
    assert "the hook is suspended" in cli("sync", repo, "--timeout", "10s").expect(0).out
    assert cluster.names("configmaps") == {"b"}
    assert "deletionTimestamp" not in cluster.get("jobs.batch", "by-hand")["metadata"]


def test_a_hook_that_waits_in_a_queue_is_waited_for(cli, cluster, repo):
    metadata = annotated(argo_hook="PreSync") | {"labels": {"kueue.x-k8s.io/queue-name": "a"}}
    repo.write("a.yaml", config_map("a"), hook_job("queued", metadata, suspend=True))
    assert cli.json("sync", repo, "--timeout", "300ms").expect(1).rules == ["timeout"]
    assert not cluster.value()


def test_a_hook_has_to_be_valid_as_a_new_object_and_not_as_an_update(cli, cluster, repo):
    def declare(image, **spec):
        hook = hook_job("check", annotated(argo_hook="PreSync"), suspend=True, **spec)
        hook["spec"]["template"]["spec"]["containers"][0]["image"] = image
        return repo.write("a.yaml", hook, config_map("a", key=image))

    cli("sync", declare("example.com/a:1")).expect(0)
    cli("plan", declare("example.com/a:2")).expect(1)
    assert "completions" in cli("plan", declare("example.com/a:2", completions=-1)).expect(2).err
