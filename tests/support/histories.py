"""Random histories of commits and of edits by other field managers, as plain values."""

import random
from dataclasses import dataclass, replace

from tests.support.variants import KINDS, PRUNE, RECREATE, Variant, aspects_of

OBJECTS, ROUNDS = 4, 3
# By weight. Helm and kubectl are real processes, and each costs as much as a sync.
CREATORS = {"kubectl apply": 3, "kubectl apply --server-side": 3, "helm": 1, "helm --server-side=false": 1}
EDITORS = CREATORS | {"edit": 8, "patch": 4, "patch --type=merge": 4, "delete": 2}
# Changes to these aspects are the most likely to meet a field that is in the way.
_AWKWARD = {"type", "ports", "probe", "env", "volume", "strategy", "account", "version", "nested", "backend"}


@dataclass(frozen=True)
class Commit:
    objects: tuple
    summary: tuple

    def __str__(self):
        return "\n       ".join(("commit " + self.summary[0], *self.summary[1:]))


@dataclass(frozen=True)
class Edit:
    """A person changes an object from `declared` to `wanted`, with a tool. The server may refuse that."""

    tool: str
    declared: Variant
    wanted: Variant

    def __str__(self):
        if self.tool in CREATORS:
            return f"{self.tool}: {self.wanted}"
        return f"{self.tool}: {_difference(self.declared, self.wanted)}"


@dataclass(frozen=True)
class Sync:
    deletes_refused: bool  # whether a person then deletes the objects that the sync could not change


def _difference(before, after):
    words = [
        f"{aspect}={choice}"
        for aspect, choice in after.choices.items()
        if before.choices.get(aspect) != choice
    ]
    if before.name != after.name:
        words.append(f"renamed to {after.name}")
    if before.opt_ins != after.opt_ins:
        words.append("recreate added" if RECREATE in after.opt_ins else "recreate dropped")
    return f"{before.kind} {before.name} {', '.join(words)}".strip()


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.slots = 0
        # Consecutive seeds go through all the kinds.
        kinds = [list(KINDS)[seed % len(KINDS)], *(self.kind() for _ in range(OBJECTS - 1))]
        self.objects = [self.new(kind) for kind in kinds]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def kind(self):
        return self.pick({name: kind.weight for name, kind in KINDS.items()})

    def new(self, kind):
        self.slots += 1
        opt_ins = {RECREATE} if self.chance(0.4) else set()
        if kind == "PersistentVolumeClaim" and self.chance(0.6):
            opt_ins.add(PRUNE)
        return self.varied(Variant(kind, f"item-{self.slots}a", self.slots, {}, frozenset(opt_ins)), 4)

    def varied(self, variant, changes):
        """Change some aspects. Those that are already set are preferred, so that fields are dropped too."""
        aspects, choices = aspects_of(variant.kind), dict(variant.choices)
        weights = {aspect: 3 if aspect in _AWKWARD else 1 for aspect in aspects}
        for aspect in variant.choices:
            weights[aspect] *= 3
        for _ in range(changes):
            aspect = self.pick(weights)
            plainest = next(iter(aspects[aspect]))
            current = variant.choices.get(aspect, plainest)
            others = {name: 2 if name == plainest else 1 for name in aspects[aspect] if name != current}
            choices[aspect] = self.pick(others)
        return replace(variant, choices=choices)

    def edit(self, tools):
        declared, tool = self.random.choice(self.objects), self.pick(tools)
        changes = 0 if tool == "delete" else self.random.randint(1, 2)
        return Edit(tool, declared, self.varied(declared, changes))

    def changed(self, variant):
        """Return what one commit makes of an object, or None if it removes the object."""
        match self.pick({"nothing": 6, "change": 10, "rename": 2, "opt in or out": 1, "remove": 1}):
            case "change":
                return self.varied(variant, self.random.randint(1, 3))
            case "rename":
                return replace(variant, name=variant.name[:-1] + chr(ord(variant.name[-1]) + 1))
            case "opt in or out":
                return replace(variant, opt_ins=variant.opt_ins ^ {RECREATE})
            case "remove":
                return None
        return variant

    def commit(self):
        objects, summary = [], []
        for before in self.objects:
            after = self.changed(before)
            if after is None:
                summary.append(f"remove {before.kind} {before.name}")
                continue
            objects.append(after)
            if after != before:
                summary.append(_difference(before, after))
        if len(objects) < OBJECTS - 1:
            objects.append(self.new(self.kind()))
            summary.append(f"add {objects[-1]}")
        self.objects = objects
        return Commit(tuple(objects), tuple(summary or ["nothing"]))

    def steps(self):
        for _ in range(self.random.randint(0, 2)):
            yield self.edit(CREATORS)
        yield Commit(tuple(self.objects), tuple(f"add {variant}" for variant in self.objects))
        yield Sync(self.chance(0.7))
        for _ in range(ROUNDS):
            for _ in range(self.random.randint(0, 2)):
                yield self.edit(EDITORS)
            if self.chance(0.8):
                yield self.commit()
            if self.chance(0.3):
                yield self.edit(EDITORS)
            yield Sync(self.chance(0.7))


def history(seed):
    """Return the steps of a history. They depend on the seed alone."""
    return list(_Generator(seed).steps())
