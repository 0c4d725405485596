"""Ranges of nodes are refused by their size, before they are expanded."""

import tracemalloc

import pytest
from pydantic import ValidationError

from reconciler.api.node_pool import NodePool
from reconciler.core.errors import Failure
from reconciler.targets.slurm.formats import hostlist
from tests.support.objects import pool


@pytest.mark.parametrize("field", ["nodes", "maintenance"])
def test_many_large_ranges_are_refused_without_being_expanded(field):
    NodePool.model_validate(pool(["a-[1-10000]", "b-[1-10000]"]))
    body = pool()
    body["spec"][field] = [f"rack{rack}-[1-20000]" for rack in range(50)]
    tracemalloc.start()
    try:
        with pytest.raises(ValidationError, match="at most 20000 nodes"):
            NodePool.model_validate(body)
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text",
    ["n[0-99999999999]", "r[1-2000]n[1-2000]", "a[1-600000],b[1-600000]", f"n[1-{'9' * 5000}]"],
    ids=["one range", "product", "sum", "thousands of digits"],
)
def test_a_huge_slurm_host_list_is_refused(text):
    with pytest.raises(Failure, match="more than 1000000 hosts"):
        hostlist.expand(text)
