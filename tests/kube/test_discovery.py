"""What it costs to look for the kinds that a cluster may lack."""

import asyncio

from reconciler.kube.discovery import ApiGroups
from reconciler.workloads.registry import WORKLOAD_KINDS

CUSTOM = [kind.resource for kind in WORKLOAD_KINDS.values() if kind.is_custom_resource]


class Server:
    """Answers discovery requests. `kinds` has the kinds of each API version."""

    def __init__(self, kinds):
        self.kinds, self.requests = kinds, []

    async def read(self, path):
        self.requests.append(path)
        await asyncio.sleep(0)
        if path != "/apis":
            names = self.kinds[path.removeprefix("/apis/")]
            return {"resources": [{"kind": name, "name": name.lower(), "namespaced": True} for name in names]}
        groups = {}
        for version in self.kinds:
            groups.setdefault(version.partition("/")[0], []).append({"groupVersion": version})
        return {"groups": [{"name": name, "versions": versions} for name, versions in groups.items()]}


async def installed(groups):
    return [resource[:2] for resource in await asyncio.gather(*map(groups.find, CUSTOM)) if resource]


def test_all_the_absent_kinds_cost_one_request_and_a_later_crd_is_found():
    async def scenario():
        server = Server({})
        groups = ApiGroups(server)
        assert (await installed(groups), server.requests) == ([], ["/apis"])
        server.kinds["ray.io/v1"] = ["RayCluster"]
        assert await installed(groups) == [("ray.io/v1", "RayCluster")]
        assert server.requests == ["/apis", "/apis", "/apis/ray.io/v1"]

    asyncio.run(scenario())


def test_our_version_is_preferred_and_no_version_is_read_twice():
    server = Server(
        {
            "kubeflow.org/v1": ["MPIJob", "Notebook"],
            "kubeflow.org/v2beta1": ["MPIJob"],
            "workloads.x-k8s.io/v1alpha1": ["RoleBasedGroup"],
        }
    )
    assert asyncio.run(installed(ApiGroups(server))) == [
        ("workloads.x-k8s.io/v1alpha1", "RoleBasedGroup"),
        ("kubeflow.org/v2beta1", "MPIJob"),
    ]
    assert len(server.requests) == 4
