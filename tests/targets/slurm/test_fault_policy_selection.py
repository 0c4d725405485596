"""When a FaultPolicy makes a command connect to Kubernetes as well as to Slurm."""

import pytest

from reconciler.targets.selection import loader_for
from tests.support.objects import policy
from tests.support.slurm import pool, slurm_cluster


def max_moves_in_kubernetes(cluster):
    stored = cluster.state("inventory-default")
    return stored and stored["policies"][0]["spec"]["maxMoves"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"maxMoves": 1, "placementTimeout": "1m", "breaker": {"enabled": True}}, False),
        ({"maxMoves": 1, "bootGrace": "1m"}, True),
        ({}, True),
    ],
)
def test_only_a_policy_of_limits_does_without_kubernetes(repo, spec, expected):
    repo.write("all.yaml", slurm_cluster(), pool(), policy(**spec)).commit()
    assert loader_for(str(repo), None, None, None, None).load().needs_kubernetes == expected


def test_a_policy_of_limits_keeps_kubernetes_if_the_last_sync_used_it(cluster, slurm, repo, declare, cli):
    declare(beside=[pool(), policy(maxMoves=1)])
    cli("sync", repo).expect(0)
    assert max_moves_in_kubernetes(cluster) is None

    cli("sync", repo, "--kubeconfig", cluster.home.kubeconfig).expect(0)
    declare(beside=[pool(), policy(maxMoves=2)])
    cli("sync", repo).expect(0)
    assert max_moves_in_kubernetes(cluster) == 2


def test_a_policy_of_limits_with_no_slurm_cluster_is_for_kubernetes(cluster, slurm, repo, cli):
    repo.write("all.yaml", pool(), policy(maxMoves=1)).commit()
    cli("sync", repo).expect(0)
    assert max_moves_in_kubernetes(cluster) == 1
