"""NodePools of each stack, and NodePools that select their nodes."""

from tests.support.objects import OURS, manifest, pool

POOL = "npu-reconciler.dev/pool"
GROUP = {"example.com/group": "npu"}
HAMI = pool(["hami-[1-2]"], "hami", resource="huawei.com/Ascend910B3")
HAMI_310P = pool(["card-[1-2]"], "cards", product="atlas-300i-pro", chipsPerNode=4, stack="HAMi")
CLOUD = pool(["cloud-[1-2]"], "cloud", resource="huawei.com/ascend-1980")


def selecting(selector=GROUP, name="auto", **spec):
    spec = {"product": "atlas-800i-a2", "nodeSelector": selector, **spec}
    return manifest(OURS, "NodePool", name, spec=spec)


def findings(cli, repo, *documents):
    """Validate the documents. Each result is a severity, a rule, a message and the line that it names."""
    found = cli.json("validate", repo.write("a.yaml", *documents)).json["findings"]
    lines = (repo.path / "a.yaml").read_text().split("\n")
    return [
        (finding["severity"], finding["rule"], finding["message"], lines[finding["source"]["line"] - 1])
        for finding in found
    ]
