"""The maintenance of a pool with a `nodeSelector`, while a sync window holds a commit back."""

import pytest

from reconciler.api.config import Config
from reconciler.api.documents import Document
from reconciler.cluster.applications import Application
from reconciler.core.findings import Location
from reconciler.desired.model import Revision
from reconciler.desired.render.renderer import render
from reconciler.state.inventory import Inventory, Origin
from reconciler.targets.holds_and_maintenance import (
    for_rollback,
    unpooled_after_rollback,
    with_holds_and_maintenance,
)
from tests.support.pools import selecting

ORIGIN = Origin(repository="", paths=())


def desired(*bodies):
    documents = tuple(Document(body, Location("a.yaml", 1)) for body in bodies)
    return render(Revision(ORIGIN, None, False, Config(), documents))


def stored(revision):
    return Inventory(origin=ORIGIN, pools=tuple(revision.pools.values()))


@pytest.mark.parametrize(
    ("pools", "in_pool", "closed"),
    [
        ([selecting(maintenance=["new"])], ["new"], {"new"}),
        ([selecting()], [], set()),
        ([selecting({"other": "label"}, maintenance=["new"])], ["old"], {"old", "new"}),
        ([], ["old"], {"old"}),
    ],
    ids=["another node", "ended", "another selector", "removed"],
)
def test_maintenance_follows_the_commit_unless_the_node_may_leave_its_pool(pools, in_pool, closed):
    before = stored(desired(selecting(maintenance=["old"])))
    after = with_holds_and_maintenance(before, desired(*pools), kept=())
    assert after.pools[0].spec.maintenance == in_pool
    assert Application.of(after).under_maintenance.keys() == closed


def test_a_rollback_keeps_the_maintenance_that_is_in_effect():
    before = stored(desired(selecting(maintenance=["now"])))
    after = stored(for_rollback(desired(selecting(maintenance=["then"])), before))
    assert (after.pools[0].spec.maintenance, unpooled_after_rollback(before, after)) == (["now"], {})
