"""A notice as JSON, signed as Standard Webhooks 1.0 says (https://www.standardwebhooks.com)."""

import base64
import hmac
import time
from urllib.parse import urlsplit

from controlplane.ci import calls
from controlplane.store import vault
from skyless.spec.wire.notifications import Notice

_SECRET_PREFIX = "whsec_"


def secret(channel_id: str) -> str:
    """Derived from the vault's key, so the table holds nothing of it."""
    return _SECRET_PREFIX + base64.b64encode(bytes.fromhex(vault.sign("channel", channel_id.encode()))).decode()


def send(url: str, secret: str, message_id: str, notice: Notice) -> None:
    body, now = notice.model_dump_json().encode(), int(time.time())
    key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX))
    signature = hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    reply = calls.call("POST", url, headers, body)
    if not 200 <= reply.status < 300:  # its body is not shown: an error page may quote the URL
        redirect = ", and redirects are not followed" if 300 <= reply.status < 400 else ""
        raise calls.Failed(
            f"{urlsplit(url).hostname} answered {reply.status}{redirect}",
            final=reply.status == 410,
            retry_after=calls.retry_after(reply),
        )
