"""A service account for a hosted control plane, with no more rights than the provider uses."""

import base64
import time

from controlplane.providers.kubernetes.api import Api
from controlplane.providers.kubernetes.kubeconfig import Json
from controlplane.providers.protocol import NotAllowed

NAME = "skyless"
_RBAC = "rbac.authorization.k8s.io"
_MARK = {"app.kubernetes.io/managed-by": "skyless"}
_OPENING = ["create", "delete", "get", "list", "patch"]

IN_THE_NAMESPACE = [
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "delete", "list"]},
    {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create", "get"]},
    {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create", "delete"]},
    {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["create", "delete", "get", "list"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["list"]},
    {"apiGroups": [""], "resources": ["services"], "verbs": _OPENING},
    {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"], "verbs": _OPENING},
]
IN_THE_CLUSTER = [
    {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]},
    {"apiGroups": ["node.k8s.io"], "resources": ["runtimeclasses"], "resourceNames": ["nvidia"], "verbs": ["get"]},
]


def create(api: Api) -> str:
    """Returns its token, which lasts until its Secret is deleted."""
    _put(api, "serviceaccounts", "v1", "ServiceAccount", NAME, {"automountServiceAccountToken": False})
    _grant(api, api.namespace or "", "Role", NAME, IN_THE_NAMESPACE)
    fields = {"type": "kubernetes.io/service-account-token"}
    _put(api, "secrets", "v1", "Secret", f"{NAME}-token", fields, {"kubernetes.io/service-account.name": NAME})
    while not (token := (api.get("secrets", f"{NAME}-token") or {}).get("data", {}).get("token")):
        time.sleep(0.2)  # until the api's deadline
    return base64.b64decode(token).decode()


def let_see_the_cluster(api: Api) -> None:
    _grant(api.within(None), api.namespace or "", "ClusterRole", f"{NAME}-{api.namespace}", IN_THE_CLUSTER)


def _grant(api: Api, namespace: str, kind: str, name: str, rules: list[dict[str, list[str]]]) -> None:
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": namespace}],
    }
    _put(api, f"{kind.lower()}s", f"{_RBAC}/v1", kind, name, {"rules": rules})
    _put(api, f"{kind.lower()}bindings", f"{_RBAC}/v1", f"{kind}Binding", name, binding)


def _put(api: Api, plural: str, version: str, kind: str, name: str, fields: Json, notes: Json | None = None) -> None:
    found = api.get(plural, name)
    if found and not _MARK.items() <= found["metadata"].get("labels", {}).items():
        raise NotAllowed(f"there is already a {kind} named {name}, which Skyless did not make")
    metadata = {"name": name, "labels": _MARK, "annotations": notes or {}}
    api.apply(plural, {"apiVersion": version, "kind": kind, "metadata": metadata, **fields})
