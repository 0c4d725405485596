"""Private repositories on a real Gitea."""

import shutil

import pytest

from tests.support.gitea import PASSWORD, USER
from tests.support.objects import config_map

SECRET = PASSWORD.partition("/")[0]  # which URL-encoding leaves as it is


@pytest.fixture
def name(repo, gitea):
    repo.write("a.yaml", config_map("a")).commit()
    return gitea.publish(repo)


@pytest.mark.parametrize("way", ["url", "variable", "file"])
def test_a_password_is_in_no_output_argument_or_file(cli, gitea, name, way, monkeypatch, tmp_path):
    url = gitea.url_of(name, with_password=way == "url")
    assert "cannot fetch" in cli("validate", gitea.url_of(name)).expect(2).err
    if way != "url":
        (tmp_path / "password").write_text(f"{PASSWORD}\n")
        monkeypatch.setenv("RECONCILER_GIT_USERNAME", USER)
        monkeypatch.setenv(
            *(
                ("RECONCILER_GIT_PASSWORD", PASSWORD)
                if way == "variable"
                else ("RECONCILER_GIT_PASSWORD_FILE", str(tmp_path / "password"))
            )
        )
    (tmp_path / "gitconfig").write_text(f"[credential]\nhelper = store --file {tmp_path}/cache/stored\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))  # the arguments of git and of all that it starts

    results = [cli.json("validate", url).expect(0), cli.json("validate", url.replace(name, "none")).expect(2)]
    trace = (tmp_path / "trace").read_text()
    assert "remote-https" in trace
    stored = [file.read_text(errors="replace") for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert SECRET not in "".join([trace, *stored, *(result.out + result.err for result in results)])


def test_ssh_takes_a_key_and_trusts_only_known_hosts(cli, gitea, name, monkeypatch, tmp_path):
    private, public = gitea.make_key(name)
    gitea.request(
        "POST", f"/api/v1/repos/{USER}/{name}/keys", {"title": "a", "key": public, "read_only": True}
    )
    (folder := tmp_path / "my keys").mkdir()
    (folder / "hosts").write_text("")
    monkeypatch.setenv("GIT_SSH_COMMAND", "ssh -F /dev/null -o IdentityAgent=none")
    monkeypatch.setenv("RECONCILER_GIT_SSH_KEY", str(shutil.copy(private, folder)))
    monkeypatch.setenv("RECONCILER_GIT_KNOWN_HOSTS", str(folder / "hosts"))
    url = f"ssh://git@127.0.0.1:{gitea.ssh_port}/{USER}/{name}.git"
    assert "host key" in cli("validate", url).expect(2).err.lower()
    (folder / "hosts").write_text(f"[127.0.0.1]:{gitea.ssh_port} {(gitea.folder / 'host.pub').read_text()}")
    cli("validate", url).expect(0)


def test_a_real_push_wakes_the_loop_and_so_does_a_force_push(
    cli, cluster, repo, gitea, name, run, monkeypatch
):
    monkeypatch.setenv("RECONCILER_WEBHOOK_SECRET", "canary-hook")
    monkeypatch.setenv("RECONCILER_REPO", gitea.url_of(name, with_password=True))
    loop = run("--webhook", "gitea", "--listen", "127.0.0.1:0").says("synced")
    target = {
        "url": loop.log.partition("webhooks at ")[2].split()[0],
        "content_type": "json",
        "secret": "canary-hook",
    }
    gitea.request(
        "POST",
        f"/api/v1/repos/{USER}/{name}/hooks",
        {"type": "gitea", "active": True, "events": ["push"], "config": target},
    )

    commit = repo.write("b.yaml", config_map("b")).commit()
    repo.git("push", "origin", "main")
    loop.says(f"synced {commit[:7]}")
    repo.git("reset", "--hard", "HEAD~")
    commit = repo.write("c.yaml", config_map("c")).commit()
    repo.git("push", "--force", "origin", "main")
    loop.says(f"synced {commit[:7]}")
    assert cluster.names("configmaps") == {"a", "c"}
    assert "canary" not in loop.log + cli.json("status").out + str(cluster.state("inventory-default"))
