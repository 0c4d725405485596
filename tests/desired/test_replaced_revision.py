"""A replaced revision is freed at once, because a loop runs a full garbage collection only rarely."""

import gc
import weakref

from reconciler.desired.loader import Loader
from reconciler.desired.source.repository import Repository, SourceOptions
from tests.support.objects import config_map, deployment


def test_replaced_documents_are_freed_without_a_garbage_collection(repo):
    repo.write("a.yaml", config_map("a"), deployment("a")).commit()
    loader = Loader(Repository(SourceOptions(str(repo))))
    gc.disable()
    try:
        old = list(map(weakref.ref, loader.load().revision.documents))
        repo.write("a.yaml", config_map("b"), deployment("b")).commit()
        loader.load()
        assert [document() for document in old] == [None, None]
    finally:
        gc.enable()
