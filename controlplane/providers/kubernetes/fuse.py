"""Whether a pod could mount a bucket. That takes privileges, and Skyless never adds any by itself."""

from controlplane.providers.kubernetes.settings import Settings
from controlplane.providers.protocol import Needs
from skyless.spec import pod_config

NEEDS = (
    "mounting a bucket takes FUSE, which an admin must grant in kubernetes.pod_config: in spec.containers[0], either "
    "securityContext.privileged: true, or SYS_ADMIN in securityContext.capabilities.add with a device plugin's "
    "/dev/fuse in resources.limits. Or use mode: COPY, which needs neither"
)


def objection(needs: Needs, settings: Settings) -> str | None:
    containers = settings.pod_config.get("spec", {}).get("containers") or []
    main = [each for each in containers if pod_config.is_main(each)]
    if not needs.fuse or any(_at(each, "securityContext", "privileged") is True for each in main):
        return None
    may_mount = any(name in ("SYS_ADMIN", "CAP_SYS_ADMIN", "ALL") for name in _names(main, *_ADDED))
    # A hostPath shows the device, but the container may still not open it.
    has_device = any("fuse" in name.lower() for name in _names(main, "resources", "limits"))
    return None if may_mount and has_device else NEEDS


_ADDED = ("securityContext", "capabilities", "add")


def _names(containers: list[object], *path: str) -> list[str]:
    found = (_at(container, *path) for container in containers)
    return [str(name) for names in found if isinstance(names, list | dict) for name in names]


def _at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
