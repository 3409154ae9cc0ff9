"""A task's secrets that are to come from the store, checked before anything is uploaded or rented."""

from collections.abc import Sequence
from dataclasses import replace

from skyless.sdk import secrets
from skyless.spec.draft import Draft
from skyless.spec.errors import InvalidInputError, SkylessError
from skyless.spec.fields import listed
from skyless.spec.task import TaskSpec
from skyless.spec.variables import references
from skyless.spec.wire.secrets import not_stored, parse_reference


def named(draft: Draft, stored: Sequence[str]) -> Draft:
    """The task with these references, which take the place of its secrets of those names that have no value."""
    if not stored:
        return draft
    names = {parse_reference(reference)[1] for reference in stored}
    given = {name: value for name, value in draft.secrets.items() if value is not None or name not in names}
    envs = {name: value for name, value in draft.envs.items() if name not in names}
    written = listed(draft.sections.get("managed_secrets") or [])
    return replace(draft, envs=envs, secrets=given).with_sections(managed_secrets=[*written, *stored])


def filled(draft: Draft) -> Draft:
    """A secret with no value is taken from the store, unless the client itself needs the value, for a path."""
    in_paths = references([draft.sections.get(key) for key in ("file_mounts", "volumes", "workdir")])
    wanted = [name for name in draft.missing() if name in draft.secrets and name not in in_paths]
    if not wanted or wanted != draft.missing():
        return draft
    try:
        absent = secrets.missing(wanted)
    except InvalidInputError:  # no stored secret can have such a name
        return draft
    except SkylessError as error:
        error.add_note(f"  The task has no value for {', '.join(wanted)}, so the stored secrets were to be asked.")
        raise
    return named(draft, [name for name in wanted if name not in absent])


def require(stored: Sequence[str]) -> None:
    if stored and (absent := secrets.missing(list(dict.fromkeys(stored)))):
        raise not_stored(absent)


def require_for(specs: Sequence[TaskSpec]) -> None:
    require([secret.reference for spec in specs for secret in spec.managed_secrets])
