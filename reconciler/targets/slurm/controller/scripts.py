"""Prologs and epilogs. Each script is a file named by its digest, and one wrapper runs them in order.

Under a glob Slurm would run them backwards, and drain every node while the folder was empty.
"""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping

from reconciler.core.findings import Finding, error
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller.shell import Shell, reading, writing
from reconciler.targets.slurm.formats import conf_file
from reconciler.targets.slurm.items import Item, Values
from reconciler.targets.slurm.site_settings import Site

_PHASES = [each.lower() for each in items.PHASES]
_FOLDER = "scripts"
_NAMED = re.compile(f"/{_FOLDER}/([0-9a-f]{{16}})$", re.MULTILINE)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


async def read_scripts(shell: Shell) -> dict[str, Values]:
    """What cannot run counts as absent."""
    site, found = shell.site, dict[str, Values]()
    wrappers = await shell.ask(*(_runnable(site.path(phase)) for phase in _PHASES))
    for phase, wrapper in ((k, v.out) for k, v in zip(_PHASES, wrappers, strict=True) if not v.code):
        names = _NAMED.findall(wrapper)
        answers = await shell.ask(*(_runnable(_path(site, name)) for name in names)) if names else []
        texts = {str(number): each.out for number, each in enumerate(answers, 1) if not each.code}
        is_edited = list(map(digest, texts.values())) == names and wrapper != _wrapper(site, texts)
        found[phase] = texts | ({"wrapper": wrapper} if is_edited else {})
    return found


async def write_scripts(shell: Shell, wanted: Mapping[str, Values]) -> None:
    """By phase. Those that the last wrappers named stay for one more turn, since a job may be in one."""
    site, texts = shell.site, [text for each in wanted.values() for text in each.values()]
    before = await shell.ask(*(reading(site.path(phase)) for phase in _PHASES))
    kept = {*map(digest, texts), *(name for each in before for name in _NAMED.findall(each.out))}
    spared = (word for name in sorted(kept) for word in ("!", "-name", name))
    steps = [
        f"mkdir -p {shlex.quote(site.path(_FOLDER))}",
        *(writing(_path(site, digest(text)), text, "755") for text in texts),
        *(writing(site.path(phase), _wrapper(site, each), "755") for phase, each in wanted.items()),
        shlex.join(["find", site.path(_FOLDER), "-type", "f", *spared, "-delete"]),
    ]
    await shell.do("write the scripts", " &&\n".join(steps))


async def syntax_errors(shell: Shell, item: Item) -> list[Finding]:
    """bash reads them, and runs nothing."""
    texts = {k: v for k, v in item.values.items() if not v.startswith("#!") or re.match(r".*\b(ba)?sh\b", v)}
    checks = [f"printf %s {shlex.quote(each)} | bash -O extglob -n" for each in texts.values()]
    answers = await shell.ask(*checks) if checks else []
    return [
        error("slurm-script", f"this would drain every node that ran it: {each.complaint}", item.at(number))
        for number, each in zip(texts, answers, strict=True)
        if each.code
    ]


def _wrapper(site: Site, texts: Values) -> str:
    def calls() -> Iterator[str]:
        for text in texts.values():
            yield f"{'' if text.startswith('#!') else '/bin/bash '}{_path(site, digest(text))}\n"

    return f"#!/bin/sh\n{conf_file.HEADER}set -e\n{''.join(calls())}"


def _path(site: Site, name: str) -> str:
    return site.path(f"{_FOLDER}/{name}")


def _runnable(path: str) -> str:
    return f"[ -x {shlex.quote(path)} ] && cat {shlex.quote(path)}"
