import json
import shutil

import pytest

from tests.support.objects import chip_policy, policy, pool

CODES = {"NotHandleFaultCodes": ["80e18005", "80E21007"], "SeparateNPUCodes": ["80E3A201"]}
CUSTOMIZATION = {
    "GraceTolerance": {"WaitDeviceResetTime": 150},
    "FaultFrequency": [
        {
            "EventId": ["80E18005", "80C98000"],
            "TimeWindow": 86400,
            "Times": 2,
            "FaultHandling": "ManuallySeparateNPU",
        }
    ],
    "FaultDuration": [
        {"EventId": ["81078603"], "FaultTimeout": 20, "RecoverTimeout": 60, "FaultHandling": "PreSeparateNPU"}
    ],
}
BASES = {"codes": "vendor/faultCode.json", "customization": "./policies/custom.json"}
ESCALATION = [
    {"codes": ["80E18005"], "times": 5, "window": "1h"},
    {"codes": ["81078603"], "lasting": "2m"},
    {"times": 3, "window": "1d"},
    {"codes": ["80C98000"], "lasting": "1h"},
]


@pytest.fixture
def based(repo):
    repo.write("vendor/faultCode.json", json.dumps(CODES)).write(
        "policies/custom.json", json.dumps(CUSTOMIZATION)
    )
    chips = chip_policy(levels={"SeparateNPU": ["0x80E18005"]}, escalation=ESCALATION, faultConfig=BASES)
    return repo.write("policies/chips.yaml", chips)


def tables(cli, repo, *options):
    [body] = cli.json("render", repo, *options).expect(0).json["items"]
    assert body["metadata"] == {"namespace": "kube-system", "name": "mindx-dl-fault-config"}
    return {name: json.loads(text) for name, text in body["data"].items()}


def test_a_policy_is_merged_over_the_vendors_tables(cli, based):
    frequency, duration = CUSTOMIZATION["FaultFrequency"][0], CUSTOMIZATION["FaultDuration"][0]
    based.commit()
    assert (
        tables(cli, based)
        == tables(cli, based.url)
        == {
            "faultCode.json": {
                "NotHandleFaultCodes": ["80E21007"],
                "SeparateNPUCodes": ["80E3A201", "80E18005"],
            },
            "faultCustomization.json": CUSTOMIZATION
            | {
                "FaultFrequency": [
                    frequency | {"EventId": ["80E18005"], "TimeWindow": 3600, "Times": 5},
                    frequency | {"EventId": ["80C98000"]},
                ],
                "FaultDuration": [duration | {"FaultTimeout": 120, "FaultHandling": "SeparateNPU"}],
            },
        }
    )


def test_a_frequency_rule_gets_no_field_of_v26_if_the_plugin_has_no_version(cli, based):
    escalation = [{"codes": ["80E18005"], "times": 5, "window": "1h", "level": "PreSeparateNPU"}]
    based.write("policies/chips.yaml", chip_policy(escalation=escalation, faultConfig=BASES))
    assert tables(cli, based)["faultCustomization.json"]["FaultFrequency"][0] == {
        "EventId": ["80E18005"],
        "TimeWindow": 3600,
        "Times": 5,
        "FaultHandling": "PreSeparateNPU",
    }


def test_an_edited_base_file_is_an_uncommitted_change(cli, based):
    based.commit()
    assert cli.json("validate", based).json["uncommitted"] is False
    based.write("vendor/faultCode.json", json.dumps(CODES, indent=1))
    assert cli.json("validate", based).json["uncommitted"] is True


def test_with_no_rules_the_vendors_real_tables_come_out_whole(cli, repo, corpus):
    names = {"codes": "faultCode.json", "customization": "faultCustomization.json"}
    for name in names.values():
        shutil.copyfile(corpus / "fault-config" / name, repo.path / name)
    rendered = tables(cli, repo.write("a.yaml", chip_policy(faultConfig=names)))
    assert rendered == {name: json.loads((repo.path / name).read_text()) for name in names.values()}


@pytest.mark.parametrize(
    ("document", "advice"),
    [
        pytest.param(
            chip_policy(faultConfig={"codes": "nope.json"}),
            "a.yaml:10: the repository has no readable file nope.json",
            id="missing file",
        ),
        pytest.param(
            chip_policy(faultConfig={"codes": "../outside.json"}),
            "no readable file",
            id="file outside the repository",
        ),
        pytest.param(
            chip_policy(faultConfig={"codes": "policies/custom.json"}),
            "is not the Device Plugin's faultCode.json",
            id="wrong codes file",
        ),
        pytest.param(
            chip_policy(faultConfig={"customization": "vendor/faultCode.json"}),
            "faultCustomization.json",
            id="wrong customization file",
        ),
        pytest.param(chip_policy(faultConfig={}), "name the vendor's", id="no file named"),
        pytest.param(
            chip_policy(levels={"SeparateNPU": [81078603]}), "put it in quotes", id="code as a number"
        ),
        pytest.param(chip_policy(levels={"SeparateNPU": ["oops"]}), "hexadecimal", id="code not hexadecimal"),
        pytest.param(chip_policy(levels={"Separate": ["1"]}), "must be 'SeparateNPU'", id="unknown level"),
        pytest.param(
            chip_policy(levels={"SeparateNPU": ["a"], "RestartNPU": ["0xA"]}),
            "keep one",
            id="code in two levels",
        ),
        pytest.param(
            chip_policy(escalation=[{"times": 3}]),
            "either both fields `times` and `window`, or only the field `lasting`",
            id="times without window",
        ),
        pytest.param(
            chip_policy(escalation=[{"lastin": "1m"}]), "did you mean lasting?", id="misspelled lasting"
        ),
        pytest.param(
            chip_policy(hotReset={"vacate": True, "timout": 1}),
            "did you mean timeout?",
            id="misspelled timeout",
        ),
        pytest.param(
            chip_policy(hold=[{"node": "a", "chip": 1}]), "reason is required", id="hold without a reason"
        ),
        pytest.param(policy(breaker={"maxFaultyNodes": "0%"}), "a percentage", id="breaker at zero percent"),
        pytest.param(policy(breaker={"maxFaultyNodes": 0.2}), "a percentage", id="breaker as a fraction"),
        pytest.param(
            policy(groupBy="pod", groupLabel="a"), "either groupBy or groupLabel", id="groupBy and groupLabel"
        ),
        pytest.param(
            pool(maintenance=["npu-3"]),
            "npu-3 is not among the pool's nodes",
            id="maintenance of an unknown node",
        ),
    ],
)
def test_a_mistake_gets_one_message_with_its_line(cli, based, document, advice):
    [message] = (
        cli("validate", based.write("a.yaml", document), "--path", "a.yaml").expect(2).err.splitlines()
    )
    assert message.startswith("error: a.yaml:")
    assert advice in message
