"""What `skyless credentials set STORE` keeps for a hosted control plane: a login, and the admin's settings for it."""

from collections.abc import Mapping
from typing import Any

from controlplane.providers.gcp import credentials as gcp
from controlplane.providers.protocol import NotAllowed
from controlplane.providers.stored import Asker, Document
from controlplane.providers.stores import opening
from controlplane.providers.stores.protocol import StoreError
from skyless.spec.stores import Address, StoreSettings, read_storage_settings


def gather(user: Asker, store: str, section: Mapping[str, Any]) -> tuple[Document, dict[str, str]]:
    """With a line, that holds no secret, for `credentials list`."""
    settings = read_storage_settings({store: section}).get(store, StoreSettings())
    try:
        login = _login(user, store, settings)
    except StoreError as error:
        raise NotAllowed(str(error)) from None
    kept = settings.model_dump(mode="json", exclude_defaults=True, exclude={"profile"})
    return {"login": login, "settings": kept}, {store: _describe(login, settings)}


def _login(user: Asker, store: str, settings: StoreSettings) -> Document | None:
    if store == "gcs":
        return gcp.gather(user, {}) | {"token_uri": gcp.TOKEN_URI}
    if store == "s3" and not (settings.endpoint or settings.profile):
        return None  # the stack's role reaches AWS's buckets, so only the settings are kept
    login = opening.store_module(store).find_login(Address(store, ""), settings)
    if login is None:
        account = " Name the account in storage.azure.account." * (store == "azure")
        raise NotAllowed(f"none were found. {opening.how_to_log_in(store)}{account}")
    if "session_token" in login["keys"]:
        raise NotAllowed(f"they are temporary. Name a profile that has lasting keys in storage.{store}.profile.")
    return login


def _describe(login: Document | None, settings: StoreSettings) -> str:
    if login is None:
        parts = ["the buckets given to `deploy --bucket`"]
    else:
        who = gcp.holder(login["key"]) if "key" in login else login.get("account") or login["keys"].get("access_key_id")
        where = settings.endpoint or login.get("endpoint")
        parts = [f"as {who or 'your token'}" + (f" at {where}" if where else "")]
    shared = [*settings.shared, *(f"{each} (read-only)" for each in settings.shared_read_only)]
    parts.append(f"shared with all users: {', '.join(shared)}" if shared else "for admins' tasks only")
    return "; ".join([*parts, *["nodes may be given the key"] * settings.send_keys])[:500]
