import pytest


@pytest.fixture
def plan(cli, repo):
    """Runs `plan --base` from one list of documents to another."""

    def plan(before, after, output="json"):
        repo.write("a.yaml", *before).commit()
        return cli("plan", repo.write("a.yaml", *after), "--base", "HEAD", "-o", output)

    return plan
