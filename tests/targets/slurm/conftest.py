import pytest

from tests.support import slurm as support


@pytest.fixture(scope="session")
def shared_slurm():
    with support.running() as slurm:
        yield slurm


@pytest.fixture
def slurm(shared_slurm, monkeypatch, cli):
    """The shared Slurm, named by the variable. KUBECONFIG names no file."""
    monkeypatch.setenv("RECONCILER_SLURM", str(shared_slurm.settings()))
    yield shared_slurm
    cli.close()
    shared_slurm.reset()


@pytest.fixture
def declare(repo):
    """Commits a SlurmCluster, beside the pool of all three nodes unless it is given others."""

    def commit(*partitions, beside=None, **spec):
        documents = [support.slurm_cluster(*partitions, **spec), *(beside or [support.pool()])]
        return repo.write("slurm.yaml", *documents).commit()

    return commit
