"""Commits objects and syncs them, in one step."""


def sync(cli, repo, *objects, code=0, flags=()):
    repo.write("a.yaml", *objects).commit()
    return cli.json("sync", repo, "--timeout", "1m", *flags).expect(code)
