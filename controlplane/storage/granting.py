"""How a node is to reach a bucket: the first of the ways in docs/buckets.md that is open to it."""

from controlplane.providers import stored
from controlplane.providers.stores import opening
from controlplane.providers.stores.opening import Opened
from controlplane.providers.stores.protocol import Refused, Unreachable
from controlplane.store import stack
from skyless.spec.stores import Address, StoreSettings
from skyless.spec.wire.buckets import Grant

_S3_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# With any one of these sets among its secrets or envs, a task brings its own credentials for the store.
_OWN_KEYS: dict[str, list[tuple[str, ...]]] = {
    "gcs": [],
    "azure": [("AZURE_STORAGE_SAS_TOKEN",), ("AZURE_STORAGE_KEY",)],
    "hf": [("HF_TOKEN",)],
}


def own_keys(store: str) -> list[tuple[str, ...]]:
    return _OWN_KEYS.get(store, [_S3_SECRETS])


def open_address(address: Address, settings: StoreSettings, *, admin: bool, read_only: bool) -> Opened:
    here = stack.current()
    if stored.is_hosted() and address.store == "s3" and address.bucket == here.bucket:
        raise Refused("it is the control plane's own bucket")
    return opening.open_address(address, settings, admin=admin, read_only=read_only, role=here.buckets_role)


def grant(
    opened: Opened, *, read_only: bool, has_identity: bool, has_own_keys: bool, may_be_public: bool = True
) -> Grant:
    """`has_identity`: the node has one on this store's cloud. Raises for a bucket that is known not to be there."""
    lent, why = opened.lent, opened.why_not
    try:
        if lent:
            lent.check()
    except Refused as refusal:
        lent, why = None, f"The control plane's credentials were refused: {refusal}. {opened.if_refused}".strip()
    is_public = lent is None and _is_public(opened)
    place = (lent or opened.anonymous).place()
    if opened.settings.use_node_identity or (has_identity and place.endpoint is None):
        return place.model_copy(update={"identity": True})
    if lent:
        try:
            return lent.scoped(read_only=read_only)
        except Refused as refusal:
            if opened.settings.send_keys:
                return lent.keys()
            why = (
                f"No short-lived credentials can be had for it: {refusal}.\n"
                f"  Let nodes have your long-lived key:  --config storage.{opened.address.store}.send_keys=true"
            )
        is_public = not has_own_keys and _is_public(opened)
    if has_own_keys or (is_public and may_be_public):
        return place
    for names in own_keys(opened.address.store)[:1]:
        why += f"\n  Or give the task credentials of its own:  {' '.join(f'--secret {name}' for name in names)}"
    raise Refused(f"it is not public. {why}" if may_be_public else why)


def _is_public(opened: Opened) -> bool:
    """Or may be, for all that can be known."""
    try:
        if opened.may_call:
            opened.anonymous.check()
    except Refused:
        return False
    except Unreachable:  # its nodes may have a route to it
        if opened.lent:
            raise
    return True
