"""Real drift is reverted, and another way to write the same value is not drift."""

import pytest

from tests.support.slurm import partition, pool

BATCH = "PartitionName=batch Nodes=a4-[0-2] Default=YES"
MULTIFACTOR = "PriorityType=priority/multifactor\n"
POOLS = [pool("a", "a4-2"), pool("b", "a4-[0-1]")]


def enforce(word):
    return f"AccountingStorageEnforce={word}\n{BATCH}", {"accounting": {"accounting_storage_enforce": word}}


def scheduling(text, **fields):
    return f"{text}\n{BATCH}", {"scheduling": fields}


def weight(word):
    return scheduling(
        f"{MULTIFACTOR}PriorityWeightAge={word}", priority_type="multifactor", priority_weight_age=word
    )


def batch(text, **fields):
    return f"{BATCH} {text}", {"partitions": [partition("batch", "a", "b", **fields)]}


def nodes(text, *pools):
    found = {"id": "batch", "node_pool_ids": list(pools)}
    return f"PartitionName=batch Default=YES Nodes={text}", {"partitions": [found]}


# Each case is a managed file as a person would write it, and the same configuration in git.
SPELLINGS = [
    *map(enforce, ("limits", "qos", "wckeys", 1, "safe", "nojobs", "all")),
    *((BATCH, {"accounting": {"accounting_storage_enforce": value}}) for value in (None, "none", 0, "")),
    scheduling(
        "PreemptType=preempt/partition_prio\nPreemptMode=suspend,gang",
        preempt_type="preempt/partition_prio",
        preempt_mode="suspend,gang",
    ),
    *(
        scheduling(f"PreemptExemptTime={value}", preempt_exempt_time=value)
        for value in (90, "5:30", "36:00:00", -1)
    ),
    batch("MaxTime=INFINITE DefaultTime=00:00:30", max_time="INFINITE", default_time="00:00:30"),
    nodes("a4-2,a4-0,a4-1,a4-0", "a", "b", "b"),
    nodes("ALL", "b", "a"),
    nodes('""'),
    batch("OverSubscribe=YES AllowAccounts=ML,b", over_subscribe=True, allow_accounts=["ML", "b"]),
    *map(weight, ("010", "1k")),
    scheduling(
        f"{MULTIFACTOR}PriorityWeightTRES=GRES/npu=5,CPU=1.5",
        priority_type="priority/multifactor",
        priority_weight_tres="GRES/npu=5,CPU=1.5",
    ),
    scheduling("PriorityWeightAge=5", priority_weight_age=5),  # which priority/basic does not show
    scheduling("PreemptExemptTime=1\npreemptexempttime=2", preempt_exempt_time=2),
    (
        f"{BATCH}\nPartitionName=last Nodes=a4-2 Default=YES",
        {"partitions": [partition("batch", "a", "b"), partition("last", "a", default=True)]},
    ),
]


def test_no_spelling_is_drift(slurm, repo, declare, cli):
    for text, spec in SPELLINGS:
        fields = dict(spec)
        declare(*fields.pop("partitions", [partition("batch", "a", "b")]), beside=POOLS, **fields)
        for written in (text + "\n", cli("render", repo, "--target=slurm").expect(0).out):
            slurm.file.write_text(written)
            slurm.reconfigure()
            planned = cli.json("plan", repo).json
            assert not planned["findings"], written
            assert [change for change in planned["changes"] if change["target"] == "slurm"] == [], written


@pytest.mark.parametrize(
    "edits",
    [["MaxTime=5", "PriorityTier=7", "Nodes=a4-0", "State=DOWN", "Default=NO"], ["MaxNodes=1", "Hidden=YES"]],
    ids=["declared", "not declared"],
)
def test_a_manual_update_is_reverted(slurm, repo, declare, cli, edits):
    declare(partition("batch", max_time=60, priority_tier=2))
    cli("sync", repo).expect(0)
    before, job = slurm.show("partition", "batch"), slurm.started("--nodelist=a4-2")
    slurm.run("scontrol", "update", "PartitionName=batch", *edits)
    [change] = cli.json("sync", repo).expect(0).json["changes"]
    assert change["drift"]
    assert {field["label"] for field in change["fields"]} == {edit.partition("=")[0] for edit in edits}
    assert slurm.show("partition", "batch") == before
    assert slurm.show("job", job)["JobState"] == "RUNNING"
    cli("plan", repo).expect(0)


def test_the_loop_reverts_edits_to_slurm_and_to_the_file_and_backs_off_if_they_repeat(
    slurm, repo, declare, cli
):
    declare()
    loop = cli.start("run", repo, "--interval=200ms").says("synced")
    text = slurm.file.read_text()
    slurm.file.write_text(f"{text}PreemptExemptTime=5\n")
    loop.says("updated Setting PreemptExemptTime")
    assert slurm.file.read_text() == text
    for turn in range(1, 4):
        slurm.run("scontrol", "update", "PartitionName=batch", "MaxTime=5")
        loop.says("updated Partition batch", turn)
        assert slurm.show("partition", "batch")["MaxTime"] == "UNLIMITED"
    slurm.run("scontrol", "update", "PartitionName=batch", "MaxTime=5")
    loop.says("updated Partition batch", 4)
    slurm.run("scontrol", "update", "PartitionName=batch", "MaxTime=5")
    loop.says("again and again")


def test_a_field_that_git_drops_goes_back_to_slurms_default(slurm, repo, declare, cli):
    declare(partition("batch", max_time=60), scheduling={"preempt_exempt_time": 5})
    cli("sync", repo).expect(0)
    declare()
    cli("sync", repo).expect(0)
    assert slurm.show("partition", "batch")["MaxTime"] == "UNLIMITED"
    assert slurm.config("PreemptExemptTime") == "00:00:00"
    cli("plan", repo).expect(0)


def test_the_operators_own_defaults_are_not_drift(slurm, repo, declare, cli):
    declare()
    cli("sync", repo).expect(0)
    main = slurm.main.replace("PartitionName=own", "PartitionName=DEFAULT MaxNodes=2\nPartitionName=own")
    slurm.conf.write_text(main)
    declare(partition("batch", max_time=9))
    assert "edits that slurmctld has not loaded" in cli("sync", repo).expect(1).out
    assert slurm.show("partition", "batch")["MaxNodes"] == "UNLIMITED"
    slurm.reconfigure()
    cli("sync", repo).expect(0)
    assert slurm.show("partition", "batch")["MaxNodes"] == "2"
    cli("plan", repo).expect(0)
    slurm.conf.write_text(f"{main}KillWait=20\n")
    slurm.reconfigure()
    slurm.run("scontrol", "update", "PartitionName=batch", "MaxNodes=1")
    cli("sync", repo).expect(0)
    assert slurm.show("partition", "batch")["MaxNodes"] == "2"
