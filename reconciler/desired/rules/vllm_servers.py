"""Reads the parallel sizes of vLLM servers from a container's commands and from Ray Serve's configuration.

The flags mean what they do in vLLM 0.11 to 0.36.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from reconciler.core.objects import Json, dig, items_of, list_of
from reconciler.desired.rules.container_commands import UNKNOWN, Command

TENSOR, _PIPELINE = "tensor-parallel-size", "pipeline-parallel-size"
_CONTEXT = "prefill-context-parallel-size"  # the size for decoding reuses the chips of the tensor ranks
_DATA, _LOCAL_DATA, _DATA_RANK = "data-parallel-size", "data-parallel-size-local", "data-parallel-rank"
_NODES, _BACKEND, _DATA_BACKEND = "nnodes", "distributed-executor-backend", "data-parallel-backend"
_EXTERNAL_BALANCER = "data-parallel-external-lb"
_SHORT_FLAGS = {
    "-tp": TENSOR,
    "-pp": _PIPELINE,
    "-pcp": _CONTEXT,
    "-dp": _DATA,
    "-dpl": _LOCAL_DATA,
    "-dpn": _DATA_RANK,
    "-dpb": _DATA_BACKEND,
    "-dpe": _EXTERNAL_BALANCER,
    "-n": _NODES,
}
_FLAGS = (*_SHORT_FLAGS.values(), _BACKEND)
# With these the sizes are in a file, or the program is a variant of vLLM that has other flags.
_HIDING_FLAGS = ("config", "omni", "stage-configs-path", "tp", "pp", "dp", "tp-size", "dp-size")
# An unknown word after such a flag is the flag's value. Anywhere else it could be more flags.
_TAKES_VALUE = re.compile(
    r"-r|-dp[arp]|--(.*-)?(address|addr|host|port|rank|name|key|model|tokenizer|len|size|local|config|dir|path|"
    r"utilization|seqs|tokens|dtype|quantization|seed|parser|template|format|level|count|backend|space)"
)
_MODULES = ("vllm.entrypoints.openai.api_server", "vllm.entrypoints.api_server")


@dataclass(frozen=True)
class Server:
    """The sizes that decide how many chips one vLLM server uses."""

    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    data: int | None = 1  # None if it is unknown
    local_data: int | None = None  # the data-parallel ranks in this pod, if the command says how many
    nodes: int = 1
    backend: str = ""
    data_backend: str = ""
    is_one_rank: bool = False  # the other data-parallel ranks are servers of their own

    @property
    def chips_per_rank(self) -> int:
        """The chips of one data-parallel rank, which has a whole copy of the model."""
        return self.tensor * self.pipeline * self.context

    def sizes(self, data: int, data_name: str = "data-parallel") -> str:
        """Return the factors of a number of chips, for a message."""
        others = {
            "pipeline-parallel": self.pipeline,
            "prefill-context-parallel": self.context,
            data_name: data,
        }
        factors = (f" x {name} size {size}" for name, size in others.items() if size > 1)
        return f"tensor-parallel size {self.tensor}{''.join(factors)}"


class ServedModel(NamedTuple):
    """A model in Ray Serve's configuration."""

    server: Server
    min_replicas: int
    max_replicas: float  # infinite if it is unknown


def server_arguments(command: Command, container: Json) -> Sequence[str] | None:
    """Return the arguments of a command that starts a vLLM server, or None for any other command."""
    words = list(command.words)
    if command.program == "vllm":
        return words[2:] if words[1:2] == ["serve"] else None
    if command.program.startswith("python"):
        module = words[words.index("-m") + 1 :] if "-m" in words[:4] else [""]
        if module[:2] == ["vllm.entrypoints.cli.main", "serve"]:
            return module[2:]
        return module[1:] if module and module[0] in _MODULES else None
    if container.get("command") or command.is_in_script:
        return None
    # The words are for the image's entry point. Only that of vLLM's own image is known to add no sizes.
    image = str(container.get("image"))
    options = [word.partition("=")[0] for word in words]
    is_own_image = "vllm/vllm-openai" in image and any(option.startswith("--") for option in options)
    return words if is_own_image or ("vllm" in image and TENSOR in map(_flag_name, options)) else None


def parse_server(arguments: Sequence[str]) -> Server | None:
    """Return the server that these arguments start, or None if its number of chips cannot be known."""
    flags = _read_flags(arguments)
    if flags is None or flags.get(_BACKEND, "mp") not in ("mp", "uni", "ray"):
        return None
    numbers = {name: _number(flags.get(name, "1")) for name in _FLAGS}
    if UNKNOWN in flags.get(_DATA_BACKEND, "") or not all(
        numbers[name] for name in (TENSOR, _PIPELINE, _CONTEXT, _LOCAL_DATA, _NODES)
    ):
        return None
    return Server(
        tensor=numbers[TENSOR],
        pipeline=numbers[_PIPELINE],
        context=numbers[_CONTEXT],
        data=numbers[_DATA] or None,
        local_data=numbers[_LOCAL_DATA] if _LOCAL_DATA in flags else None,
        nodes=numbers[_NODES],
        backend=flags.get(_BACKEND, ""),
        data_backend=flags.get(_DATA_BACKEND, ""),
        is_one_rank=_DATA_RANK in flags or _EXTERNAL_BALANCER in flags,
    )


def served_models(serve_config: str) -> Iterator[ServedModel | None]:
    """Yield the models of a RayService's `serveConfigV2`, and None for whatever else might use chips."""
    if "<<" in serve_config:  # nested merge keys can take exponential time to load
        return
    try:
        config = yaml.safe_load(serve_config)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):  # of malformed tags too
        return
    for _, application in items_of(dig(config, "applications")):
        arguments = application.get("args")
        roles = (dig(arguments, name) for name in ("prefill_config", "decode_config"))
        models = [*list_of(dig(arguments, "llm_configs")), *filter(None, roles)]
        import_path = application.get("import_path")
        if models and isinstance(import_path, str) and import_path.startswith("ray.serve.llm"):
            yield from map(_served_model, models)
        else:
            yield None


def _served_model(model: Any) -> ServedModel | None:
    engine = dig(model, "engine_kwargs") or {}
    if not isinstance(model, dict) or not isinstance(engine, dict):
        return None
    tensor, pipeline, data = (engine.get(name.replace("-", "_"), 1) for name in (TENSOR, _PIPELINE, _DATA))
    if not all(type(size) is int and 0 < size < 10**6 for size in (tensor, pipeline, data)) or data > 1:
        return None
    for _, bundle in items_of(
        [model.get("resources_per_bundle"), *list_of(dig(model, "placement_group_config", "bundles"))]
    ):
        if bundle.get("NPU", bundle.get("GPU")) != 1:  # a rank can ask for a part of a chip
            return None
    fixed = dig(model, "deployment_config", "num_replicas")
    scaling = dig(model, "deployment_config", "autoscaling_config")
    low, high = dig(scaling, "min_replicas"), dig(scaling, "max_replicas")
    if type(fixed) is int:
        low = high = fixed
    return ServedModel(
        Server(tensor, pipeline),
        low if type(low) is int and 0 <= low < 10**6 else 0,
        high if type(high) is int and 0 <= high < 10**6 else math.inf,
    )


def _read_flags(arguments: Sequence[str]) -> dict[str, str] | None:
    """Return the last value of each flag that matters, or None if more flags might be hidden."""
    flags = {}
    for index, word in enumerate(arguments):
        option, equals, value = word.partition("=")
        if word.startswith("-"):
            if UNKNOWN in option or option.removeprefix("--").replace("_", "-") in _HIDING_FLAGS:
                return None
            if name := _flag_name(option):
                flags[name] = value if equals else "".join(arguments[index + 1 : index + 2])
            elif _flag_name(option.partition(" ")[0]):  # a flag and its value, wrongly in one argument
                return None
        elif word.startswith(UNKNOWN) and index > 0:
            previous = arguments[index - 1].replace("_", "-")
            if not (_TAKES_VALUE.fullmatch(previous) or _flag_name(previous)):
                return None
    # The first argument is usually the model. If no size follows it, it might stand for all the arguments.
    if TENSOR not in flags and arguments and arguments[0].startswith(UNKNOWN):
        return None
    return flags


def _flag_name(option: str) -> str:
    """Return the full name of a flag that matters, or "". vLLM accepts any abbreviation that is unique."""
    if not option.startswith("--"):
        return _SHORT_FLAGS.get(option, "")
    name = option[2:].replace("_", "-")
    completions = [flag for flag in _FLAGS if flag.startswith(name)]
    if name in completions:
        return name
    return completions[0] if len(completions) == 1 else ""


def _number(text: str) -> int:
    """Return a size, or 0 if the text is not one."""
    return int(text) if re.fullmatch(r"[0-9]{1,6}", text) else 0
