"""Git decides the default account only of a user who had none, or who had the one that git lists first."""

import pytest

ACCOUNTS = [{"name": "vision"}, {"name": "speech"}]


@pytest.fixture
def default_after(slurm, repo, declare, cli):
    """A function that syncs the user `nobody` with the given accounts, and returns the default account."""

    def sync(*accounts):
        declare(accounts=ACCOUNTS, users=[{"name": "nobody", "accounts": list(accounts)}] if accounts else [])
        cli("sync", repo).expect(0)
        cli("plan", repo).expect(0)
        return slurm.sacctmgr("show", "user", "nobody", "format=defaultaccount")

    return sync


@pytest.mark.parametrize("where", [[], ["partition=own"]], ids=["everywhere", "in-one-partition"])
def test_an_existing_user_keeps_the_default_account(slurm, repo, declare, cli, default_after, where):
    slurm.sacctmgr("add", "account", "physics")
    slurm.sacctmgr("add", "user", "nobody", "account=physics", *where)
    declare(accounts=ACCOUNTS, users=[{"name": "nobody", "accounts": ["vision"]}])
    assert "the default account of user nobody stays physics" in cli("plan", repo).expect(1).out
    assert default_after("vision") == "physics"
    assert ("nobody", "vision") in slurm.associations()
    assert default_after() == "physics"
    assert ("nobody", "vision") not in slurm.associations()


def test_git_takes_over_once_its_first_account_is_the_default(slurm, default_after):
    slurm.sacctmgr("add", "account", "physics")
    slurm.sacctmgr("add", "user", "nobody", "account=physics")
    assert default_after("vision", "physics") == "physics"
    assert default_after("physics", "vision") == "physics"
    assert default_after("vision", "physics") == "vision"
    slurm.sacctmgr("modify", "user", "nobody", "set", "defaultaccount=physics")
    assert default_after("vision", "physics") == "vision"
