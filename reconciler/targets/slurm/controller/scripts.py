"""Reads, writes and checks the prolog and epilog scripts, which Slurm runs before and after each job.

Each script is stored in a file that is named after the script's digest. One generated wrapper script runs all
prolog scripts in order, and another runs all epilog scripts.

The wrapper scripts are used instead of a glob pattern in slurm.conf. With a glob pattern, Slurm would run the
scripts in reverse order, and would drain every node whenever the pattern matched no script.
"""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping

from reconciler.core.findings import Finding, error
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller.shell import Shell, read_command, write_command
from reconciler.targets.slurm.formats import conf_file
from reconciler.targets.slurm.items import Item, Values
from reconciler.targets.slurm.site_settings import Site

_PHASES = [phase.lower() for phase in items.PHASES]
_FOLDER = "scripts"
_SCRIPT_NAME = re.compile(f"/{_FOLDER}/([0-9a-f]{{16}})$", re.MULTILINE)  # in the text of a wrapper


def digest(text: str) -> str:
    """Return the digest of a script's text. The digest is also used as the script's file name."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


async def read_scripts(shell: Shell) -> dict[str, Values]:
    """Return the texts of the prolog and epilog scripts that are on the Slurm controller.

    The outer key is "prolog" or "epilog". The inner key is the script's position, starting at "1". A file
    that is not executable is treated as missing.
    """
    site = shell.site
    by_phase: dict[str, Values] = {}
    wrappers = await shell.run(*(_read_if_executable(site.in_folder(phase)) for phase in _PHASES))
    for phase, wrapper in zip(_PHASES, wrappers, strict=True):
        if wrapper.code:
            continue
        names = _SCRIPT_NAME.findall(wrapper.out)
        results = (
            await shell.run(*(_read_if_executable(_script_path(site, name)) for name in names))
            if names
            else []
        )
        texts = {str(number): result.out for number, result in enumerate(results, 1) if not result.code}
        scripts_are_intact = list(map(digest, texts.values())) == names
        if scripts_are_intact and wrapper.out != _wrapper_text(site, texts):
            texts["wrapper"] = wrapper.out  # an extra entry makes the edited wrapper appear as drift
        by_phase[phase] = texts
    return by_phase


async def write_scripts(shell: Shell, wanted: Mapping[str, Values]) -> None:
    """Write the prolog or epilog scripts in `wanted` to the Slurm controller, and delete unused scripts.

    The wrapper script that runs the new scripts in order is written too. Scripts that were in use before this
    call are kept until the next call, because a job might still be running those scripts.
    """
    site = shell.site
    texts = [text for phase_texts in wanted.values() for text in phase_texts.values()]
    old_wrappers = await shell.run(*(read_command(site.in_folder(phase)) for phase in _PHASES))
    kept = {
        *map(digest, texts),
        *(name for wrapper in old_wrappers for name in _SCRIPT_NAME.findall(wrapper.out)),
    }
    exclusions = (word for name in sorted(kept) for word in ("!", "-name", name))
    steps = [
        f"mkdir -p {shlex.quote(site.in_folder(_FOLDER))}",
        *(write_command(_script_path(site, digest(text)), text, "755") for text in texts),
        *(
            write_command(site.in_folder(phase), _wrapper_text(site, wanted[phase]), "755")
            for phase in wanted
        ),
        shlex.join(["find", site.in_folder(_FOLDER), "-type", "f", *exclusions, "-delete"]),
    ]
    await shell.run_checked("write the scripts", " &&\n".join(steps))


async def syntax_errors(shell: Shell, item: Item) -> list[Finding]:
    """Return an error for each shell script that bash cannot parse. The scripts are not run."""
    texts = {
        number: text
        for number, text in item.values.items()
        if not text.startswith("#!") or re.match(r".*\b(ba)?sh\b", text)
    }
    checks = [f"printf %s {shlex.quote(text)} | bash -O extglob -n" for text in texts.values()]
    results = await shell.run(*checks) if checks else []
    problem = "bash cannot parse this script, so Slurm would drain every node that runs it"
    return [
        error("slurm-script", f"{problem}: {result.error_text}", item.at(number))
        for number, result in zip(texts, results, strict=True)
        if result.code
    ]


def _wrapper_text(site: Site, texts: Values) -> str:
    def calls() -> Iterator[str]:
        for text in texts.values():
            interpreter = "" if text.startswith("#!") else "/bin/bash "
            yield f"{interpreter}{_script_path(site, digest(text))}\n"

    return f"#!/bin/sh\n{conf_file.HEADER}set -e\n{''.join(calls())}"


def _script_path(site: Site, name: str) -> str:
    return site.in_folder(f"{_FOLDER}/{name}")


def _read_if_executable(path: str) -> str:
    return f"[ -x {shlex.quote(path)} ] && cat {shlex.quote(path)}"
