import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import typer.testing
import urllib3
from typer.testing import CliRunner

from reconciler.cli.main import app
from tests.support.waiting import until

COMMAND = [sys.executable, "-m", "reconciler"]

# Typer would build all the commands again for each call.
typer.testing._get_command = cache(typer.testing._get_command)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def changes(self):
        return [(each["action"], each["kind"], each["name"], each["result"]) for each in self.json["changes"]]

    @property
    def rules(self):
        return [finding["rule"] for finding in self.json["findings"]]

    def expect(self, code):
        assert self.code == code, f"exit {self.code}\n{self.out}\n{self.err}"
        return self


class Cli:
    def __init__(self, folder):
        self._folder = folder
        self._started = []

    def __call__(self, *arguments):
        """In this process, which saves a second of imports."""
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return Result(result.exit_code, result.stdout, result.stderr)

    def json(self, *arguments):
        return self(*arguments, "-o", "json")

    def process(self, *arguments):
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=self._folder
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def start(self, *arguments, command=COMMAND):
        self._started.append(
            Background([*command, *map(str, arguments)], self._folder / f"process-{len(self._started)}.log")
        )
        return self._started[-1]

    def close(self):
        for each in self._started:
            each.process.kill()
            each.process.wait()
            print(each.log)
        self._started = []


class Background:
    def __init__(self, command, log):
        self._log = log
        with log.open("wb") as stream:
            self.process = subprocess.Popen(
                command,
                stdout=stream,
                stderr=stream,
                cwd=log.parent,
                # A shell that runs the tests in the background has us ignore Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def log(self):
        return self._log.read_text()

    def says(self, text, times=1):
        until(lambda: self.log.count(text) >= times or self.process.poll() is not None)
        assert self.log.count(text) >= times, self.log
        return self

    def get(self, path, **headers):
        return urllib3.request("GET", self.url + path, headers=headers, retries=False)

    @property
    def url(self):
        return re.search(r"status page is at (http://[\d.:]+)/", self.says("status page is at").log)[1]

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(30)
