"""Creates the objects that are installed together with HAMi's device plugin."""

import json
from collections.abc import Collection

from reconciler.core.objects import Json
from reconciler.core.resources import CONFIG_MAPS, Resource
from reconciler.kube.client import Client
from reconciler.sandbox.simulated.hami import sharing
from reconciler.sandbox.simulated.hami.models import model_of

_RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)


async def install(client: Client, words: Collection[str]) -> None:
    """Create the RuntimeClass that pods name, and the ConfigMap that describes the models in `words`."""
    await client.create(_RUNTIME_CLASSES, {"metadata": {"name": "ascend"}, "handler": "ascend"})
    config = {"vnpus": {"configs": [_model_config(word) for word in words]}}
    metadata = {"namespace": "kube-system", "name": "hami-scheduler-device"}
    data = {"device-config.yaml": json.dumps(config, indent=2)}
    await client.create(CONFIG_MAPS, {"metadata": metadata, "data": data})


def _model_config(word: str) -> Json:
    model = model_of(word)
    chips, memory, cores = sharing.resources_of(word)
    return {
        "commonWord": word,
        "resourceName": chips,
        "resourceMemoryName": memory,
        "resourceCoreName": cores,
        "memoryAllocatable": model.memory,
        "memoryCapacity": model.memory + model.hidden_memory,
        "aiCore": model.cores,
        "templates": [{"name": name, "memory": size} for size, name in model.templates.items()],
    }
