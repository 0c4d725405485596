"""What Argo CD's, Flux's and Helm's annotations ask for. Each string is stated here, and nowhere else."""

import re
from typing import Literal, get_args

from reconciler.core import well_known
from reconciler.core.objects import Json, annotations_of, labels_of

ARGO, FLUX = "argocd.argoproj.io/", "kustomize.toolkit.fluxcd.io/"
WAVE, HOOK, HOOK_DELETION = f"{ARGO}sync-wave", f"{ARGO}hook", f"{ARGO}hook-delete-policy"
SYNC_OPTIONS, COMPARE_OPTIONS, TRACKING = (
    f"{ARGO}sync-options",
    f"{ARGO}compare-options",
    f"{ARGO}tracking-id",
)
HELM_HOOK, HELM_WEIGHT, HELM_DELETION = "helm.sh/hook", "helm.sh/hook-weight", "helm.sh/hook-delete-policy"
HELM_KEEP = "helm.sh/resource-policy"

Phase = Literal["PreSync", "Sync", "PostSync", "SyncFail"]
PHASES: tuple[Phase, ...] = get_args(Phase)
BEFORE_CREATION, SUCCEEDED, FAILED = "BeforeHookCreation", "HookSucceeded", "HookFailed"
_HELM_PHASES: dict[str, Phase] = {
    "pre-install": "PreSync",
    "pre-upgrade": "PreSync",
    "post-install": "PostSync",
    "post-upgrade": "PostSync",
}
_HELM_DELETIONS = {
    "before-hook-creation": BEFORE_CREATION,
    "hook-succeeded": SUCCEEDED,
    "hook-failed": FAILED,
}

# Argo CD's own records and settings, which ask nothing of a sync.
BOOKKEEPING = tuple(
    ARGO + each
    for each in (
        "tracking-id",
        "instance",
        "installation-id",
        "secret-type",
        "managed-by",
        "managed-by-url",
        "ignore-resource-updates",
        "auto-label-cluster-info",
    )
)
# The values that we honour. Some ask for what we do anyway.
HONOURED = {
    HOOK: (*PHASES, "Skip"),
    HOOK_DELETION: tuple(_HELM_DELETIONS.values()),
    HELM_DELETION: tuple(_HELM_DELETIONS),
    HELM_HOOK: (
        *_HELM_PHASES,
        "crd-install",
        "test",
        "test-success",
        "test-failure",
        *(f"{when}-{what}" for when in ("pre", "post") for what in ("delete", "rollback")),
    ),
    HELM_KEEP: ("keep",),
    SYNC_OPTIONS: (
        *(f"{option}={value}" for option in ("Prune", "Delete") for value in ("true", "false", "confirm")),
        *(
            f"{option}={value}"
            for option in ("PruneLast", "Force", "SkipDryRunOnMissingResource")
            for value in ("true", "false")
        ),
        *("ServerSideApply=true", "Validate=true", "Replace=false"),
    ),
    COMPARE_OPTIONS: ("IgnoreExtraneous", "ServerSideDiff=true", "IncludeMutationWebhook=true"),
    f"{FLUX}prune": ("enabled", "disabled"),
    f"{FLUX}reconcile": ("enabled", "disabled"),
    f"{FLUX}force": ("enabled", "disabled"),
    f"{FLUX}substitute": ("disabled",),
    f"{FLUX}ssa": ("Override", "Merge", "IfNotPresent", "Ignore"),
}


def values_of(body: Json, key: str) -> list[str]:
    """The items of an annotation, and of a label of that key."""
    texts = (each.get(key) or "" for each in (annotations_of(body), labels_of(body)))
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def says(body: Json, key: str, *values: str) -> bool:
    return any(given.lower() == value.lower() for given in values_of(body, key) for value in values)


def wave_of(body: Json) -> int:
    texts = (annotations_of(body).get(key) or "" for key in (WAVE, HELM_WEIGHT))
    return next((int(text) for text in texts if is_wave(text)), 0)


def is_wave(text: str) -> bool:
    return re.fullmatch(r"\s*[-+]?[0-9]{1,9}\s*", text) is not None


def is_hook(body: Json) -> bool:
    return bool(values_of(body, HOOK)) or not {*values_of(body, HELM_HOOK)} <= {"crd-install"}


def phases_of(body: Json) -> list[Phase]:
    """Empty for a hook that never runs. Argo's annotation overrides Helm's."""
    if values_of(body, HOOK):
        return [phase for phase in PHASES if says(body, HOOK, phase)]
    return [
        phase for phase in PHASES if phase in {_HELM_PHASES.get(each) for each in values_of(body, HELM_HOOK)}
    ]


def is_deleted(hook: Json, when: str) -> bool:
    given = {
        *values_of(hook, HOOK_DELETION),
        *(_HELM_DELETIONS.get(each, "") for each in values_of(hook, HELM_DELETION)),
    }
    return when.lower() in {each.lower() for each in given or [BEFORE_CREATION]}


def frozen_by(body: Json) -> str | None:
    """The mark by which an object is neither applied nor pruned."""
    marks_ = ((f"{FLUX}reconcile", "disabled"), (f"{FLUX}ssa", "Ignore"))
    return next((f"{key}: {value}" for key, value in marks_ if says(body, key, value)), None)


def protected_by(live: Json) -> str | None:
    """The mark by which an object is never pruned."""
    opt_outs = (
        (well_known.PRUNE, "disabled"),
        (f"{FLUX}prune", "disabled"),
        (SYNC_OPTIONS, "Prune=false"),
        (HELM_KEEP, "keep"),
    )
    return next((key for key, value in opt_outs if says(live, key, value)), None) or frozen_by(live)


def is_protective(key: str, value: str) -> bool:
    body = {"metadata": {"annotations": {key: value}}}
    held = (
        protected_by(body)
        or merges(body)
        or has_option(body, "Prune=confirm", "Delete=false", "Delete=confirm")
    )
    return bool(held) and not may_be_recreated(body)


def has_option(body: Json, *options: str) -> bool:
    return says(body, SYNC_OPTIONS, *options)


def is_pruned_last(body: Json) -> bool:
    return has_option(body, "PruneLast=true")


def is_created_only(body: Json) -> bool:
    return says(body, f"{FLUX}ssa", "IfNotPresent")


def merges(body: Json) -> bool:
    """Whether what kubectl has added is to stay."""
    return says(body, f"{FLUX}ssa", "Merge")


def may_be_recreated(body: Json) -> bool:
    return (
        says(body, well_known.RECREATE, "enabled")
        or says(body, f"{FLUX}force", "enabled")
        or has_option(body, "Force=true")
    )


def is_replaced(body: Json) -> bool:
    """Whether every change deletes it and makes it again."""
    return has_option(body, "Force=true") and has_option(body, "Replace=true")
