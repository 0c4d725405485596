"""QOS, accounts and users, in a real slurmdbd."""

from tests.support.slurm import USER, partition
from tests.support.waiting import until

FULL = {
    "qos": [
        {"name": "High", "priority": 10, "max_wall": 90, "preempt": ["low"], "grp_tres": {"mem": 2048}},
        {"name": "low", "maxJobsPerUser": 4, "max_tres_per_user": "gres/npu=16,cpu=2k"},
    ],
    "accounts": [
        {"name": "vision", "parent": "ML", "description": "The Vision Team", "qos": ["normal", "high"]},
        {"name": "ML", "fairshare": 10, "grp_tres": "gres/npu=24,mem=1536", "max_wall": "UNLIMITED"},
    ],
    "users": [{"name": "nobody", "accounts": ["vision", "ml"], "max_jobs": 3, "fairshare": "parent"}],
}


def limits(slurm):
    fields = "format=account,user,parentname,fairshare,maxjobs,qos,grptres"
    return sorted(
        row for row in slurm.sacctmgr("show", "assoc", "woplimits", fields).split() if row[:5] != "root|"
    )


def test_qos_accounts_and_users_are_created_changed_cleared_and_pruned(slurm, repo, declare, cli):
    declare(partition("batch", qos="low"), **FULL)
    cli("sync", repo).expect(0)
    assert limits(slurm) == [
        "ml|nobody||parent|3||",
        "ml||root|10|||gres/npu=24,mem=1.50G",
        "vision|nobody||parent|3||",
        "vision||ml|1||high,normal|",
    ]
    assert slurm.sacctmgr("show", "user", "nobody", "format=defaultaccount") == "vision"
    cli("plan", repo).expect(0)

    slurm.sacctmgr("modify", "account", "ml", "set", "fairshare=99", "maxjobs=7")
    declare(
        qos=[{"name": "high"}],
        accounts=[{"name": "vision"}, {"name": "ml", "fairshare": 10, "grp_tres": "cpu=4"}],
        users=[{"name": "nobody", "accounts": ["ml"]}],
    )
    cli("sync", repo).expect(0)
    assert limits(slurm) == ["ml|nobody||1|||", "ml||root|10|7||cpu=4", "vision||root|1|||"]
    assert slurm.sacctmgr("show", "qos", "format=name,priority,maxwall,preempt,grptres").split() == [
        "normal|0|||",
        "high|0|||",
    ]
    cli("plan", repo).expect(0)

    declare()
    cli("sync", repo).expect(0)
    assert limits(slurm) == []
    assert slurm.sacctmgr("show", "user", "format=user") == "root"


def test_only_what_we_created_is_pruned_and_only_when_nothing_needs_it(slurm, repo, declare, cli):
    slurm.sacctmgr("add", "account", "theirs")
    accounts = [{"name": "theirs", "fairshare": 5}, {"name": "shared"}, {"name": "busy"}]
    declare(qos=[{"name": "used"}], accounts=accounts, users=[{"name": USER, "accounts": ["theirs", "busy"]}])
    cli("sync", repo).expect(0)
    slurm.sacctmgr("add", "user", "nobody", "account=shared", "qos=used")
    job = slurm.started("--account=busy")
    declare(users=[{"name": USER, "accounts": ["theirs"]}])
    changes = cli.json("sync", repo).expect(1).json["changes"]
    assert {change["name"]: (change["result"], change["reason"]) for change in changes} == {
        USER: ("skipped", "this User still has 1 job"),
        "busy": ("skipped", "this Account still has 1 job"),
        "shared": ("skipped", "User shared/nobody would be deleted too; delete User shared/nobody first"),
        "used": ("skipped", "User shared/nobody uses this QOS; remove the QOS from User shared/nobody first"),
    }
    assert slurm.show("job", job)["JobState"] == "RUNNING"

    slurm.run("scancel", job)
    slurm.sacctmgr("delete", "user", "nobody")
    until(lambda: cli("sync", repo).code == 0)  # slurmdbd learns a moment later that the job ended
    assert slurm.sacctmgr("show", "account", "format=account").split() == ["root", "theirs"]


def test_a_name_that_nobody_has_declared_is_an_error(slurm, repo, declare, cli):
    declare(accounts=[{"name": "ml", "qos": ["norml"]}], users=[{"name": "nobody", "accounts": ["lm"]}])
    failed = cli.json("sync", repo).expect(2)
    assert failed.rules == ["slurm-accounting"] * 2
    assert "did you mean normal?" in failed.err
    assert not slurm.state.exists()


def test_a_failed_sync_remembers_what_it_set_and_another_cluster_keeps_its_account(slurm, repo, declare, cli):
    slurm.sacctmgr("add", "cluster", "other")
    slurm.sacctmgr("add", "account", "ml", "cluster=other")
    slurm.settings(distribute="false")
    declare(accounts=[{"name": "ml", "max_jobs": 1}])
    cli("sync", repo).expect(2)
    slurm.settings()
    declare(accounts=[{"name": "ml"}])
    cli("sync", repo).expect(0)
    assert limits(slurm) == ["ml||root|1|||"] * 2
    declare()
    cli("sync", repo).expect(0)
    assert slurm.sacctmgr("show", "assoc", "account=ml", "format=cluster") == "other"
    slurm.sacctmgr("delete", "cluster", "other")
