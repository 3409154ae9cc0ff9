"""How resources are marked as an attempt's, and found again. infra/iam/ec2.json names the same keys."""

from collections.abc import Mapping

from controlplane.providers.aws.api import Json
from controlplane.providers.protocol import Attempt

DEPLOYMENT = "skyless:deployment"
ATTEMPT = "skyless:attempt"
VOLUME = "skyless:volume"  # on a named volume, which is no attempt's
ENDING = "skyless:ending"  # on what could not be removed yet, once the attempt has been told to go

MOST_LABELS = 50 - len((DEPLOYMENT, ATTEMPT, ENDING, "Name"))


def objection(labels: Mapping[str, str]) -> str | None:
    """Why these labels cannot be tags."""
    for key, value in labels.items():
        if key.lower().startswith(("aws:", "skyless:")):
            return f'the label "{key[:80]}" has a reserved prefix'
        if len(key) > 127 or len(value) > 256:
            return f'the label "{key[:80]}" is too long: a key may have 127 characters and a value 256'
    return f"it takes at most {MOST_LABELS} labels" if len(labels) > MOST_LABELS else None


def specifications(attempt: Attempt, labels: Mapping[str, str], *kinds: str) -> list[Json]:
    name = (attempt.cluster_name or own_name(attempt))[:256]
    tags = {"Name": name, **labels, **attempt.resources.labels, DEPLOYMENT: attempt.deployment, ATTEMPT: attempt.id}
    pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
    return [{"ResourceType": kind, "Tags": pairs} for kind in kinds]


def own_name(attempt: Attempt) -> str:
    return f"skyless-{attempt.id}"


def of_deployment(deployment: str) -> dict[str, list[str]]:
    return {f"tag:{DEPLOYMENT}": [deployment]}


def of_attempt(attempt: Attempt) -> dict[str, list[str]]:
    return of_deployment(attempt.deployment) | {f"tag:{ATTEMPT}": [attempt.id]}


def read(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", [])}
