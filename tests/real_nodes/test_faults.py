"""Fault handling on real kubelets.

Each workload fills one node, and may not leave it at first. So a replacement waits for that node, and takes
the bad chip whenever the scheduler and the kubelet allow that.
"""

import re

from tests.support.objects import CHIP
from tests.support.real_nodes.fleet import NODES, has_isolated_taint
from tests.support.waiting import until

MISMATCH = "allocatable-mismatch"


def other_than(*names):
    return min(set(NODES) - set(names))


def wait_until_gone(fleet, pod):
    until(lambda: fleet.cluster.get("pod", pod.name) is None)


def wait_until_excluded(fleet, node):
    """Wait until `allocatable` excludes one chip, and our taint is lifted."""
    until(lambda: fleet.npus[node.name].allocatable == 7 and not fleet.is_isolated(node.name))


def standing_fault(fleet, node, deploy):
    """Return a workload that has lost one pod to a fault, and its other pod. The replacement is waiting."""
    chat, (victim, survivor) = deploy(node.name)
    fleet.npus[node.name].fail(victim.chips[0])
    wait_until_gone(fleet, victim)
    wait_until_excluded(fleet, node)
    assert_replacement_waits(chat, survivor)
    return chat, survivor


def assert_replacement_waits(chat, survivor):
    assert chat.running() == [survivor]
    assert len(chat.unscheduled()) == 1
    assert len(chat.pods()) == 2  # none was scheduled, and then refused by the kubelet


def assert_tainted_whenever_all_chips_were_allocatable(fleet, since):
    versions = fleet.cluster.versions_since(since)
    whole = [version for version in versions if version["status"]["allocatable"][CHIP] == "8"]
    assert whole
    assert all(map(has_isolated_taint, whole))


def mismatches(cli):
    findings = cli.json("status").json["findings"]
    return [finding["message"] for finding in findings if finding["rule"] == MISMATCH]


def wait_for_mismatch_warning(cli, reconciler, node, logged_before):
    until(lambda: logged_mismatches(reconciler, node) > logged_before, 90)
    [message] = until(lambda: mismatches(cli))
    assert node.name in message
    assert re.search("restart.*Device Plugin", message, re.IGNORECASE)


def logged_mismatches(reconciler, node):
    return sum(MISMATCH in line and node.name in line for line in map(str, reconciler.log()))


def status_of(cli, node):
    return next(entry for entry in cli.json("status").json["nodes"] if entry["name"] == node.name)


def moves_of(cli, workload):
    return [move for move in cli.json("status").json["moves"] if workload.name in str(move)]


def test_a_fault_while_the_kubelet_is_down_moves_the_pod_and_keeps_the_node_tainted(
    fleet, node, deploy, reconciler, cli
):
    npus, logged = fleet.npus[node.name], logged_mismatches(reconciler, node)
    chat, (victim, survivor) = deploy(node.name)
    assert chat.chips_in_container(victim) == victim.chips
    fleet.stop_kubelet(node.name)
    npus.fail(victim.chips[0])
    until(lambda: victim.name in fleet.cluster.terminating())
    at_eviction = fleet.cluster.get("node", node.name)
    assert has_isolated_taint(at_eviction)

    node.start_kubelet()
    wait_until_gone(fleet, victim)
    wait_for_mismatch_warning(cli, reconciler, node, logged)
    assert npus.allocatable == 8
    assert_tainted_whenever_all_chips_were_allocatable(fleet, at_eviction)
    assert_replacement_waits(chat, survivor)

    npus.restart_plugin()  # the remedy
    wait_until_excluded(fleet, node)
    until(lambda: not mismatches(cli))
    assert_replacement_waits(chat, survivor)

    chat.allow(elsewhere := other_than(node.name))
    assert {pod.node for pod in chat.wait_until_running(2)} == {node.name, elsewhere}
    until(lambda: [move["state"] for move in moves_of(cli, chat)] == ["done"])


def test_a_recovery_while_the_kubelet_is_down_is_reported_with_its_remedy(
    fleet, node, deploy, reconciler, cli
):
    npus, logged = fleet.npus[node.name], logged_mismatches(reconciler, node)
    chat, survivor = standing_fault(fleet, node, deploy)
    fleet.stop_kubelet(node.name)
    npus.recover()
    until(lambda: not npus.reported_unhealthy)

    node.start_kubelet()
    wait_for_mismatch_warning(cli, reconciler, node, logged)
    assert npus.allocatable == 7
    assert not fleet.is_isolated(node.name)
    assert_replacement_waits(chat, survivor)

    npus.restart_plugin()  # the remedy
    assert survivor in chat.wait_until_running(2)
    until(lambda: not mismatches(cli))


def test_a_plugin_that_restarts_under_a_fault_gives_no_pod_the_bad_chip(fleet, node, deploy, cli):
    npus = fleet.npus[node.name]
    chat, survivor = standing_fault(fleet, node, deploy)
    before = fleet.cluster.get("node", node.name)
    npus.stop_plugin()
    until(lambda: npus.allocatable == 0 and fleet.is_isolated(node.name))
    assert status_of(cli, node)["freeChips"] == []

    npus.hold_start()
    npus.start_plugin()
    until(lambda: npus.allocatable == 8)
    npus.release_start()
    wait_until_excluded(fleet, node)
    assert_tainted_whenever_all_chips_were_allocatable(fleet, before)
    assert_replacement_waits(chat, survivor)
    assert len(status_of(cli, node)["freeChips"]) == 3


def test_a_plugin_that_restarts_between_two_status_updates_gives_no_pod_the_bad_chip(fleet, node, deploy):
    npus = fleet.npus[node.name]
    chat, survivor = standing_fault(fleet, node, deploy)
    before = fleet.cluster.get("node", node.name)
    # The kubelet has just published its status. The plugin is back before the next time, so 7 becomes 8.
    npus.hold_start()
    npus.restart_plugin()
    until(lambda: npus.allocatable == 8)
    npus.release_start()
    wait_until_excluded(fleet, node)
    assert_tainted_whenever_all_chips_were_allocatable(fleet, before)
    assert_replacement_waits(chat, survivor)


def test_a_reboot_under_a_fault_gives_no_pod_the_bad_chip_and_leaves_the_failed_pod_alone(
    fleet, node, deploy, cli
):
    npus = fleet.npus[node.name]
    chat, survivor = standing_fault(fleet, node, deploy)
    before = fleet.cluster.get("node", node.name)
    node.power_off()
    npus.hold_start()
    node.power_on()
    until(lambda: chat.failed() and npus.allocatable == 8, 120)
    npus.release_start()
    wait_until_excluded(fleet, node)
    assert_tainted_whenever_all_chips_were_allocatable(fleet, before)

    [successor] = chat.wait_until_running(1)
    assert not npus.faults.keys() & chat.chips_in_container(successor)
    [failed] = chat.failed()
    assert (failed["metadata"]["uid"], failed["status"]["reason"]) == (
        survivor.uid,
        "UnexpectedAdmissionError",
    )
    assert failed["metadata"]["annotations"]["huawei.com/AscendReal"] == ",".join(survivor.chips)
    shown = status_of(cli, node)
    users = {chip["name"]: [pod["name"] for pod in chip["pods"]] for chip in shown["chips"] if chip["pods"]}
    assert users == {chip: [successor.name] for chip in successor.chips}
    assert len(moves_of(cli, chat)) == 1  # the one from before the reboot


def test_the_standby_moves_the_pods_of_the_leaders_lost_node_and_of_a_fault_meanwhile(
    fleet, node, deploy, reconciler, cli
):
    leader = until(reconciler.leader)
    lost = leader["spec"]["nodeName"]
    spare = other_than(lost, node.name)
    stranded, [stranded_pod] = deploy(lost, replicas=1)
    chat, (victim, survivor) = deploy(node.name)
    for workload in (stranded, chat):
        workload.allow(spare)

    fleet.cluster.nodes[lost].power_off()
    fleet.npus[node.name].fail(victim.chips[0])
    wait_until_gone(fleet, victim)
    assert reconciler.leader()["spec"]["nodeName"] == spare
    assert {pod.node for pod in chat.wait_until_running(2)} == {node.name, spare}
    assert survivor in chat.running()

    # Kubernetes itself would wait for five minutes.
    until(lambda: stranded_pod.name in fleet.cluster.terminating(), 90)
    assert [pod.node for pod in stranded.wait_until_running(1)] == [spare]
    until(lambda: [(move["cause"], move["state"]) for move in moves_of(cli, stranded)] == [("lost", "done")])
