"""How resources are named and marked as an attempt's, and found again."""

import re
import unicodedata
import uuid
from collections.abc import Mapping

from controlplane.providers.protocol import Attempt

PREFIX = "skyless-"
DEPLOYMENT = f"{PREFIX}deployment"
ATTEMPT = f"{PREFIX}attempt"
CLUSTER = f"{PREFIX}cluster"
VOLUME = f"{PREFIX}volume"
VOLUME_OF = f"{PREFIX}volume-of"  # the deployment

MOST_LABELS = 64 - len((DEPLOYMENT, ATTEMPT, CLUSTER))
LONGEST = 63


def objection(wanted: Mapping[str, str]) -> str | None:
    """Why these cannot be labels."""
    for key, value in wanted.items():
        if key in (DEPLOYMENT, ATTEMPT, CLUSTER):
            return f'the label "{key}" is reserved'
        if not (key[:1].isalpha() and _is_label_text(key) and _is_label_text(value)):
            return (
                f'the label "{key[:80]}" is not one that GCP takes: a key starts with a letter, and it and its value '
                f'have up to {LONGEST} lower-case letters, digits, "-" and "_"'
            )
    return f"it takes at most {MOST_LABELS} labels" if len(wanted) > MOST_LABELS else None


def labels(attempt: Attempt, from_settings: Mapping[str, str]) -> dict[str, str]:
    cluster = re.sub(r"[^a-z0-9_-]", "-", attempt.cluster_name.lower())[:LONGEST]
    ours = {CLUSTER: cluster, DEPLOYMENT: attempt.deployment, ATTEMPT: attempt.id}
    return {**from_settings, **attempt.resources.labels, **ours}


def description(deployment: str, attempt_id: str) -> str:
    """For a firewall rule, which takes no labels."""
    return f"{DEPLOYMENT}={deployment} {ATTEMPT}={attempt_id}"


def name(attempt: Attempt, suffix: int | str) -> str:
    """A node reads its index from the end of its instance's name."""
    return f"{network_tag(attempt)}-{suffix}"


def network_tag(attempt: Attempt) -> str:
    return f"{PREFIX}{attempt.id}"


def request_id(attempt: Attempt) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, description(attempt.deployment, attempt.id)))


def of_deployment(deployment: str) -> str:
    return f'(labels.{DEPLOYMENT} = "{deployment}")'


def of_attempt(attempt: Attempt) -> str:
    return f'{of_deployment(attempt.deployment)} (labels.{ATTEMPT} = "{attempt.id}")'


def _is_label_text(text: str) -> bool:
    fits = len(text) <= LONGEST and len(text.encode(errors="replace")) <= 128
    return fits and all(each in "-_" or unicodedata.category(each) in ("Ll", "Lo", "Nd") for each in text)
