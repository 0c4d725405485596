"""A plan names the pending jobs that its changes would leave pending for ever. Slurm itself is the judge."""

import re

from tests.support.slurm import USER, partition, pool
from tests.support.waiting import until

POOLS = [pool("small", "a4-[0-1]"), pool("rest", "a4-2")]
WIDE = ("small", "rest")


def warnings(result):
    return [finding for finding in result.json["findings"] if finding["rule"] == "slurm-pending-job"]


def named_jobs(result):
    """Return the ids of the jobs that each warning lists."""
    lists = (re.search(r"\((.*?)\)", finding["message"])[1] for finding in warnings(result))
    return [re.split(", | and ", ids) for ids in lists]


def submit_all(slurm, *options):
    return [slurm.submit(*words.split(), command="true") for words in options]


def assert_only_these_stay(slurm, blocker, jobs):
    """Free the nodes, and check that Slurm runs every job except `jobs`."""
    slurm.run("scancel", blocker)
    until(lambda: set(slurm.run("squeue", "-aho", "%i").split()) <= set(jobs))
    assert {job: slurm.show("job", job)["JobState"] for job in jobs} == dict.fromkeys(jobs, "PENDING")


def test_a_smaller_partition_and_a_shorter_time_limit(slurm, repo, declare, cli):
    declare(partition("batch", *WIDE, max_time=60), beside=POOLS)
    cli("sync", repo).expect(0)
    blocker = slurm.started("--nodes=3", "--exclusive")
    too_large = submit_all(slurm, "-N3", "-n6", "-wa4-2", "-xa4-[0-1]", "-n3 --ntasks-per-node=1")
    too_long = submit_all(slurm, "-t50", "-t60")
    [_, unlimited, *_] = submit_all(slurm, "-N2 -t30", "", "-N1-3", "-N3 -pbatch,own", "--gres=npu:8 -N2")
    [never] = submit_all(slurm, "-t90")  # this commit is not the cause
    until(lambda: slurm.run("sacct", "-nXj", unlimited))

    declare(partition("batch", "small", max_time=30), beside=POOLS)
    planned = cli.json("plan", repo).expect(1)
    assert named_jobs(planned) == [too_large, too_long]
    nodes, time = warnings(planned)
    assert f"job {too_large[0]} needs 3 nodes, but Partition batch would have 2;" in nodes["message"]
    assert "needs a time of 00:50:00, but the MaxTime of Partition batch would be 00:30:00" in time["message"]
    lines = (repo.path / "slurm.yaml").read_text().splitlines()
    assert "max_time" in lines[time["source"]["line"] - 1]

    assert warnings(cli.json("sync", repo).expect(0)) == [nodes, time]
    assert not warnings(cli.json("plan", repo).expect(0))
    assert_only_these_stay(slurm, blocker, [*too_large, *too_long, never])


def test_the_nodes_that_remain_lack_what_a_job_needs(slurm, repo, declare, cli):
    large = f"NodeName=a4-3 NodeHostname=localhost NodeAddr=127.0.0.1 Port={slurm.spare_port} "
    large += "CPUs=8 RealMemory=4000 Gres=npu:16 Features=fast,new\n"
    slurm.conf.write_text(slurm.main.replace("PartitionName=own", f"{large}PartitionName=own"))
    slurm.restart()
    declare(beside=[pool(nodes="a4-[0-3]")])
    cli("sync", repo).expect(0)
    needs = ("--gres=npu:16", "--mem=2G", "-c2 --mem-per-cpu=600", "-c4", "-Cfast&new", "-Cfast|new")
    jobs = submit_all(slurm, *(f"--hold {words}" for words in needs))
    slurm.submit("--hold", "--mem=1000", "-c2", "--job-name=x\nJobId=1 y\n   UserId=z TimeLimit=?")
    declare()
    assert named_jobs(cli.json("plan", repo).expect(1)) == [[*jobs[:5], "1 more"]]


def test_a_reverted_limit_a_state_and_the_exemptions(slurm, repo, declare, cli):
    slurm.sacctmgr("add", "qos", "exempt", "flags=PartitionTimeLimit,PartitionMaxNodes")
    slurm.conf.write_text(slurm.main.replace("Include", "PartitionName=DEFAULT MaxNodes=2\nInclude"))
    slurm.reconfigure()
    declare(partition("batch"), partition("paused"))
    cli("sync", repo).expect(0)
    slurm.run("scontrol", "update", "PartitionName=batch", "MaxNodes=3")
    wide, paused, *_ = submit_all(
        slurm, "-H -N3", "-H -ppaused", "-H -N3 -t50 --qos=exempt", "-H -t50 --time-min=10", "-H"
    )
    declare(partition("batch", max_time=30), partition("paused", state="DOWN"))
    planned = cli.json("plan", repo).expect(1)
    assert named_jobs(planned) == [[wide], [paused]]
    assert "the MaxNodes of Partition batch would be 2" in warnings(planned)[0]["message"]


def test_limits_of_accounts_and_qos(slurm, repo, declare, cli):
    def commit(partitions, qos, **limits):
        names = ("team", "vision", "speech", "other", "plain")
        accounts = [{"name": name, "qos": ["normal", "long"], **limits.get(name, {})} for name in names]
        accounts[1]["parent"] = "team"
        declare(
            *partitions,
            accounting={"accounting_storage_enforce": "limits,qos"},
            qos=[{"name": "long", **qos}],
            accounts=accounts,
            users=[{"name": USER, "accounts": list(names[1:])}],
        )

    commit([partition("batch"), partition("private")], {})
    cli("sync", repo, "--allow-restart").expect(0)
    blocker = slurm.started("--nodes=3", "--exclusive", "-Aplain")
    stuck = submit_all(
        slurm,
        "-Avision --gres=npu:8",
        "-Aspeech -t50",
        "-Aspeech --qos=long -t10 -n2",
        "-Aother --qos=long -t10",
        "-Aplain -pprivate",
    )
    submit_all(slurm, "-Avision --gres=npu:4", "-Aspeech --qos=long -t50", "-Aother -pprivate")
    commit(
        [partition("batch"), partition("private", allow_accounts=["other"])],
        {"max_wall": 60, "max_tres_per_user": "cpu=1"},
        team={"grp_tres": "gres/npu=4"},
        speech={"max_wall": 30},
        other={"qos": ["normal"]},
    )
    synced = cli.json("sync", repo).expect(0)
    assert named_jobs(synced) == [[job] for job in stuck]
    assert "the GrpTRES of Account team would be gres/npu=4" in warnings(synced)[0]["message"]
    assert_only_these_stay(slurm, blocker, stuck)


def test_enforcement_that_is_deferred_names_the_job_without_an_association(slurm, repo, declare, cli):
    database = {"accounts": [{"name": "ml"}], "users": [{"name": USER, "accounts": ["ml"]}]}
    # Slurm gives a job with an unknown account the user's default account, which root always has.
    stranger = slurm.submit("--hold", "-pown", "--uid=nobody" if USER == "root" else "--account=unknown")
    slurm.submit("--hold", "-pown")
    declare(**database, accounting={"accounting_storage_enforce": "associations"})
    assert named_jobs(cli.json("plan", repo).expect(1)) == [[stranger]]
