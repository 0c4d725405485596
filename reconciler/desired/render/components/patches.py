"""Patches a component's settings into its base, and changes nothing else."""

import json
import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from reconciler.api.components import AscendOperator, Component, Volcano
from reconciler.api.documents import Document, Manifest
from reconciler.ascend import components as vendor
from reconciler.ascend import flags, rank_table, scheduler_conf
from reconciler.ascend.command_line import CommandLine
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import DAEMON_SET, DEPLOYMENT, FieldPath, Json, containers_of, dig
from reconciler.desired.declared_components import (
    FLAG,
    Components,
    Installed,
    command_line,
    scheduler_conf_of,
)
from reconciler.desired.render.components.manifest_parts import Mount

_PASSED_ON = (
    "image",
    "imagePullPolicy",
    "imagePullSecrets",
    "nodeSelector",
    "tolerations",
    "affinity",
    "resources",
)


def patched(component: Component, document: Document, base: Sequence[Manifest]) -> list[Manifest]:
    def own(manifest: Manifest) -> Manifest:
        """A copy to edit, whose findings point at the component's lines."""
        is_workload = manifest.key.group_kind in (DEPLOYMENT, DAEMON_SET)
        if not is_workload and scheduler_conf_of(manifest) is None:
            return manifest
        body = json.loads(json.dumps(manifest.body))  # deepcopy would leave aliased parts shared
        return Manifest(
            body, document.source, partial(_line_in_component, document), component if is_workload else None
        )

    manifests = [own(each) for each in base]
    found = Components.among(manifests).of(component.program)
    if not found:
        message = (
            f"{component.spec.manifest} runs no {component.program.binary}; "
            f"name the vendor's {component.kind} manifest"
        )
        raise Failure("base", message, document.at("spec", "manifest"))
    try:
        for installed in found:
            _Patch(component, document, installed).apply(manifests)
    except (TypeError, AttributeError, KeyError):
        message = f"{component.spec.manifest} has a malformed pod template; copy the vendor's file again"
        raise Failure("base", message, document.at("spec", "manifest")) from None
    return [replace(each) for each in manifests]  # without what was derived before the edits


class _Patch:
    def __init__(self, component: Component, document: Document, installed: Installed) -> None:
        self._component = component
        self._document = document
        self._installed = installed
        self._pod: Json = installed.template.body["spec"]

    def apply(self, manifests: Sequence[Manifest]) -> None:
        component, container = self._component, self._installed.container
        self._place(self._pod, container, component.spec.image)
        if component.spec.resources is not None:
            container["resources"] = component.spec.resources
        if isinstance(component, Volcano):
            self._volcano(component, manifests)
            return
        self._mount_paths()
        # Our base has the flags of v7.3, and a program exits at one that it lacks.
        ours = () if component.spec.manifest else self._installed.settings or ()
        lacking = {
            name
            for name in ours
            if not flags.definitions(component.program.flags, name, component.spec.release)
        }
        settings = component.spec.settings
        self._set_flags(container, self._installed.line, settings, "flags", lacking - settings.keys())
        if isinstance(component, AscendOperator) and (folder := component.spec.rank_table_dir):
            volume = self._installed.volume_at(rank_table.ROOT)
            if volume is None or "hostPath" not in volume:
                raise self._failure(f"mounts no host folder at {rank_table.ROOT}", "rankTableDir")
            volume["hostPath"]["path"] = folder

    def _place(self, pod: Json, container: Json, image: str | None) -> None:
        spec = self._component.spec
        container |= {
            key: value
            for key, value in (("image", image), ("imagePullPolicy", spec.image_pull_policy))
            if value
        }
        if spec.node_selector:
            # Added to the base's: it is by these labels that a plugin's chips are known.
            pod["nodeSelector"] = {**(pod.get("nodeSelector") or {}), **spec.node_selector}
        if spec.tolerations:
            pod["tolerations"] = [*(pod.get("tolerations") or []), *spec.tolerations]
        if spec.affinity:
            pod["affinity"] = {**(pod.get("affinity") or {}), **spec.affinity}
        if spec.image_pull_secrets:
            pod["imagePullSecrets"] = [{"name": name} for name in spec.image_pull_secrets]

    def _set_flags(
        self,
        container: Json,
        line: CommandLine | None,
        values: Mapping[str, str],
        field: str,
        without: Collection[str] = (),
    ) -> None:
        if not (values or without):
            return
        if line is None:
            raise self._failure(
                "starts the program from a script in its image, where no flag can be set", field
            )
        argv, length = line.edited(values, without), len(container.get("command") or ())
        if line.script is None and not container.get("args"):
            length = len(argv)
        container |= {
            part: words for part, words in (("command", argv[:length]), ("args", argv[length:])) if words
        }

    def _mount_paths(self) -> None:
        """A flag that names a file is of no use unless the container can reach it."""
        installed, settings = self._installed, self._component.spec.settings
        log, old_log = settings.get("logFile", ""), installed.value("logFile")
        if (
            posixpath.dirname(log).startswith("/")
            and posixpath.dirname(log) != "/"
            and not installed.mount_holding(log)
        ):
            mount = installed.mount_holding(str(old_log))
            volume = installed.volume_at(mount["mountPath"].rstrip("/")) if mount else None
            if mount and volume and "hostPath" in volume:
                mount["mountPath"] = volume["hostPath"]["path"] = posixpath.dirname(log)
        if (kubeconfig := settings.get("kubeconfig", "")).startswith("/") and not installed.mount_holding(
            kubeconfig
        ):
            added = Mount("kubeconfig", kubeconfig, "File", read_only=True)
            installed.container.setdefault("volumeMounts", []).append(added.mount)
            self._pod.setdefault("volumes", []).append(added.volume)

    def _volcano(self, volcano: Volcano, manifests: Sequence[Manifest]) -> None:
        spec, installed = volcano.spec, self._installed
        self._set_flags(installed.container, installed.line, _written(spec.scheduler_flags), "schedulerFlags")
        for manifest in manifests:
            pod = dig(manifest.body, "spec", "template", "spec") if manifest.component else {}
            for container in containers_of(pod):
                if line := command_line(container, vendor.VOLCANO_CONTROLLER):
                    self._place(pod, container, spec.controller_image)
                    self._set_flags(container, line, _written(spec.controller_flags), "controllerFlags")
        if not (spec.settings or spec.plugin):
            return
        if installed.settings is None:
            raise self._failure(
                f"has no {scheduler_conf.KEY} with init-params", "flags" if spec.settings else "plugin"
            )
        data, before = installed.holder.body["data"], installed.settings
        changed = {name: value for name, value in spec.settings.items() if before.get(name) != value}
        text = scheduler_conf.with_init_params(data[scheduler_conf.KEY], changed)
        data[scheduler_conf.KEY] = scheduler_conf.PLUGIN.sub(spec.plugin, text) if spec.plugin else text
        if read_once := [f"{name}={changed[name]}" for name in flags.READ_AT_START if name in changed]:
            metadata = installed.template.body.setdefault("metadata", {})  # so that the scheduler restarts
            metadata["annotations"] = {
                **(metadata.get("annotations") or {}),
                well_known.INIT_PARAMS: " ".join(read_once),
            }

    def _failure(self, problem: str, field: str) -> Failure:
        message = f"{self._component.spec.manifest} {problem}; remove {field}, or name another manifest"
        return Failure("base", message, self._document.at("spec", field))


def _written(values: Mapping[str, flags.Value]) -> dict[str, str]:
    return {name: flags.written(value) for name, value in values.items()}


def _line_in_component(document: Document, path: FieldPath) -> int | None:
    if FLAG in path:
        field = (
            "extraFlags" if dig(document.body, "spec", "extraFlags", str(path[-1])) is not None else "flags"
        )
        return document.line_of(("spec", field, path[-1]))
    start = next((index for index, step in enumerate(path) if step in _PASSED_ON), None)
    return None if start is None else document.line_of(("spec", *path[start : start + 1]))
