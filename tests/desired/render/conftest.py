import pytest

from tests.support.objects import pool


@pytest.fixture
def render(cli, repo):
    def render(*documents):
        repo.write("pool.yaml", pool()).write("a.yaml", *documents)
        return cli.json("render", repo, "--show-secrets").expect(0).json["items"]

    return render
