"""A node's pod. It decides, and calls nothing."""

from itertools import product

from controlplane.providers.kubernetes import gpus, labels, startup, volumes
from controlplane.providers.kubernetes.kubeconfig import Json
from controlplane.providers.kubernetes.machines import GIGABYTE
from controlplane.providers.kubernetes.placement import Placement
from controlplane.providers.kubernetes.settings import Settings
from controlplane.providers.protocol import Attempt, NotHere
from skyless.spec.pod_config import CONTAINER, overlay

DEFAULT_IMAGE = "public.ecr.aws/docker/library/python:3.12-bookworm"
GRACE_SECONDS = 30
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_MOUNTS = (
    {"name": "skyless-boot", "mountPath": startup.FILES, "readOnly": True},
    {"name": "skyless", "mountPath": startup.SCRATCH},
)


def pod(
    attempt: Attempt, node: int, settings: Settings, found: Placement, image: str | None, runtime: str | None
) -> Json:
    metadata = labels.metadata(attempt, settings)
    if settings.queue:  # Kueue admits the nodes together, or not at all
        metadata["labels"] |= {
            "kueue.x-k8s.io/queue-name": settings.queue,
            "kueue.x-k8s.io/pod-group-name": labels.name(attempt),
        }
        metadata["annotations"] |= {
            "kueue.x-k8s.io/pod-group-total-count": str(attempt.num_nodes),
            "kueue.x-k8s.io/retriable-in-group": "false",
        }
    metadata["annotations"] = {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
        "kubectl.kubernetes.io/default-container": CONTAINER,
    } | metadata["annotations"]
    ours = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "enableServiceLinks": False,
            "containers": [_container(attempt, node, settings, found)],
            "volumes": [
                {"name": "skyless-boot", "secret": {"secretName": labels.name(attempt)}},
                {"name": "skyless", "emptyDir": {}},
                {"name": "dshm", "emptyDir": {"medium": "Memory"}},
            ],
            "tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in found.tolerated],
            **({"runtimeClassName": runtime} if runtime else {}),
        },
    }
    whole: Json = overlay(ours, settings.pod_config)
    # What the task itself asked for, and what the pod is found by, go on last.
    whole["metadata"]["name"] = labels.pod_name(attempt, node)
    whole["metadata"]["labels"] |= {**labels.own(attempt), labels.NODE: str(node)}
    spec = whole["spec"]
    main = spec["containers"][0]
    main["image"] = image or main["image"]
    volumes.add_to_pod(spec, attempt)
    if settings.python_image:
        spec["initContainers"] = [_lender(settings.python_image, main), *(spec.get("initContainers") or [])]
    _give_identity(spec, settings.identity(attempt.offer.region or ""))
    try:
        _confine(spec, found)
    except (AttributeError, KeyError, TypeError):
        raise NotHere("kubernetes.pod_config: its nodeSelector or affinity is malformed") from None
    return whole


def _container(attempt: Attempt, node: int, settings: Settings, found: Placement) -> Json:
    def amounts(factor: float) -> Json:
        cpus, memory = attempt.offer.cpus * factor, attempt.offer.memory * factor
        return {"cpu": f"{max(1, round(cpus * 1000))}m", "memory": str(round(memory * GIGABYTE))}

    devices = {resource: str(count) for resource, count in found.devices.items()}
    limits = amounts(settings.set_pod_resource_limits) if settings.set_pod_resource_limits else {}
    container: Json = {
        "name": CONTAINER,
        "image": DEFAULT_IMAGE,
        "command": list(startup.COMMAND),
        "env": [{"name": startup.INDEX, "value": str(node)}],
        "resources": {"requests": amounts(1), "limits": limits | devices},
        "volumeMounts": [*_MOUNTS, {"name": "dshm", "mountPath": "/dev/shm"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if gpus.NVIDIA in devices:
        container["env"].append({"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "all"})
    elif "nvidia.com/" not in str(settings.pod_config):  # a CUDA image would otherwise see all of its machine's GPUs
        container["env"].append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"})
    if attempt.resources.network_tier == "best":
        container["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}
    return container


def _lender(image: str, main: Json) -> Json:
    """It is held to the same policies and quotas as the node's own container."""
    resources = {
        kind: {key: amounts[key] for key in ("cpu", "memory") if key in amounts}
        for kind, amounts in main["resources"].items()
        if isinstance(amounts, dict)
    }
    return {
        **{key: main[key] for key in ("securityContext", "terminationMessagePolicy") if key in main},
        "name": "lend-python",
        "image": image,
        "command": list(startup.LEND_COMMAND),
        "resources": resources,
        "volumeMounts": list(_MOUNTS),
    }


def _give_identity(spec: Json, identity: str) -> None:
    if identity.upper() in ("NO_UPLOAD", "LOCAL_CREDENTIALS"):
        if not spec.get("serviceAccountName"):
            spec.setdefault("automountServiceAccountToken", False)
    elif identity.upper() != "SERVICE_ACCOUNT":
        spec.setdefault("serviceAccountName", identity)


def _confine(spec: Json, found: Placement) -> None:
    """A node affinity's terms are alternatives, so the user's must be multiplied by ours and not added to them."""
    spec["nodeSelector"] = {**(spec.get("nodeSelector") or {}), **found.selector}
    if not found.requirements:
        return
    theirs = (((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED) or {}).get("nodeSelectorTerms")
    terms = [
        {key: [rule for term in parts for rule in term.get(key, [])] for key in {key for term in parts for key in term}}
        for parts in product(theirs or [{}], *found.requirements)
    ]
    affinity = overlay(spec.get("affinity"), {"nodeAffinity": {_REQUIRED: {}}})
    spec["affinity"] = affinity | {"nodeAffinity": affinity["nodeAffinity"] | {_REQUIRED: {"nodeSelectorTerms": terms}}}
