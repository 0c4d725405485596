import pytest

from tests.support.objects import config_map, deployment, job, manifest, policy, pool

IN_POOL = {"nodeSelector": {"npu-reconciler.dev/pool": "a2"}}


def bearing(**annotations):
    return {"annotations": annotations}


@pytest.mark.parametrize(
    ("documents", "rules"),
    [
        ([job(chips=8)], []),
        ([job(chips=9)], ["chip-count"]),
        ([deployment(chips=8, **IN_POOL)], []),
        ([deployment(chips=9, **IN_POOL)], ["chip-count"]),
        (
            [
                deployment(
                    chips=9, metadata=bearing(**{"npu-reconciler.dev/allow": "x, chip-count"}), **IN_POOL
                )
            ],
            [],
        ),
        ([job("web"), deployment("web")], ["duplicate"]),
        ([config_map("a"), config_map("a", {"namespace": "default"})], ["duplicate"]),
        ([manifest("batch/v1", "Job", "a"), manifest("batch.volcano.sh/v1alpha1", "Job", "a")], []),
        ([policy(), policy()], ["duplicate"]),
        ([pool(["npu-[2-3]"], "other")], ["duplicate"]),
        ([config_map("a", bearing(**{"npu-reconciler.dev/prune": "disabled"}))], []),
        ([config_map("a", bearing(**{"npu-reconciler.dev/prune": "disable"}))], ["annotation-value"]),
        *(
            ([config_map("a", bearing(**{key: value}))], ["foreign-annotation"] * refused)
            for key, value, refused in [
                ("argocd.argoproj.io/hook", "PreSync, PostSync", False),
                ("argocd.argoproj.io/hook", "PreDelete", True),
                ("argocd.argoproj.io/hook-delete-policy", "HookSucceded", True),
                ("argocd.argoproj.io/sync-wave", "-1", False),
                ("argocd.argoproj.io/prune", "false", True),
                ("argocd.argoproj.io/secret-type", "repository", False),
                ("helm.sh/hook", "pre-instal", True),
                ("helm.sh/hook-weight", "abc", True),
                ("helm.sh/resource-policy", "kep", True),
                ("argocd.argoproj.io/sync-wave", "first", True),
                ("argocd.argoproj.io/sync-waves", "1", True),
                ("argocd.argoproj.io/sync-options", "Prune=false , ServerSideApply=true", False),
                ("argocd.argoproj.io/sync-options", "Replace=true", True),
                ("argocd.argoproj.io/sync-options", "Replace=true,Force=true", False),
                ("argocd.argoproj.io/sync-options", "Validate=false", True),
                ("argocd.argoproj.io/compare-options", "IgnoreExtraneous", False),
                ("kustomize.toolkit.fluxcd.io/reconcile", "Disabled", False),
                ("kustomize.toolkit.fluxcd.io/ssa", "Replace", True),
                ("kustomize.toolkit.fluxcd.io/decrypt", "disabled", True),
            ]
        ),
    ],
)
def test_rules(cli, repo, documents, rules):
    repo.write("a.yaml", pool(), *documents)
    assert cli.json("validate", repo).expect(2 if rules else 0).rules == rules


def test_a_rule_on_the_deployment_points_at_the_npujobs_own_line(cli, repo):
    repo.write("pool.yaml", pool()).write("a.yaml", job(chips=9))
    [finding] = cli.json("validate", repo).json["findings"]
    assert '"chips": 9' in (repo.path / "a.yaml").read_text().split("\n")[finding["source"]["line"] - 1]
