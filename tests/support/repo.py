import json
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


class Repo:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")

    def __str__(self):
        return str(self.path)

    @property
    def url(self):
        return self.path.as_uri()

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.path, check=True, capture_output=True, text=True
        ).stdout.strip()

    def write(self, file, *documents):
        """Text and bytes as they are; anything else as one YAML document each."""
        target = self.path / file
        target.parent.mkdir(parents=True, exist_ok=True)
        if documents and isinstance(documents[0], str | bytes):
            content = documents[0]
        else:
            content = "".join(
                f"---\n{json.dumps(each, indent=1, ensure_ascii=False)}\n" for each in documents
            )
        target.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def remove(self, file):
        (self.path / file).unlink()
        return self

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")
