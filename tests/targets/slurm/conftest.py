"""Fixtures that provide a real Slurm, and a repository that declares it."""

import pytest

from tests.support import slurm as support


@pytest.fixture(scope="session")
def shared_slurm():
    with support.running() as slurm:
        yield slurm


@pytest.fixture
def slurm(shared_slurm, monkeypatch, cli):
    """The shared Slurm, selected with RECONCILER_SLURM. No Kubernetes cluster is configured."""
    monkeypatch.setenv("RECONCILER_SLURM", str(shared_slurm.settings()))
    yield shared_slurm
    cli.close()
    shared_slurm.reset()


@pytest.fixture
def declare(repo):
    """A function that commits a SlurmCluster and the documents in `beside` (by default, one NodePool)."""

    def commit(*partitions, beside=None, **spec):
        documents = [support.slurm_cluster(*partitions, **spec), *(beside or [support.pool()])]
        return repo.write("slurm.yaml", *documents).commit()

    return commit
