"""The task file in the tested commit. Whoever can push wrote it, so it has none of an admin's powers."""

from dataclasses import replace

from controlplane.ci.recipes import Recipe, specs
from controlplane.clusters import containers, privileges
from controlplane.clusters.volumes import mounts as volumes
from controlplane.teams import secrets
from controlplane.teams.tokens import Caller
from skyless.spec import task_volumes
from skyless.spec.draft import Draft
from skyless.spec.errors import InvalidInputError, NotSupportedError
from skyless.spec.mounts import is_url
from skyless.spec.problem import quote
from skyless.spec.resolve import resolve
from skyless.spec.settings_keys import SERVER_KEYS, merge
from skyless.spec.source import decode
from skyless.spec.task import TaskSpec
from skyless.spec.task_file import Header, parse_task_text
from skyless.spec.wire.job_orders import LaunchJobs, ShippedTask
from skyless.spec.wire.jobs import MAX_TASKS


def job(caller: Caller, recipe: Recipe, raw: bytes, path: str) -> LaunchJobs:
    file = parse_task_text(decode(raw, path), path)
    if len(file.drafts) > MAX_TASKS:
        raise InvalidInputError(f"{path} has {len(file.drafts):,} tasks, and the limit is {MAX_TASKS}.")
    recipe = replace(recipe, secrets=secrets.values(caller, recipe.stored_secrets) | recipe.secrets)
    tasks = [_task(replace(caller, role="pusher"), recipe, draft, path) for draft in file.drafts]
    if not any(task.run for task in tasks):
        raise InvalidInputError(f'{path} has no "run", so there is nothing to test.')
    return LaunchJobs(tasks=[ShippedTask(task=task) for task in tasks], **(file.header or Header()).model_dump())


def _task(pusher: Caller, recipe: Recipe, draft: Draft, path: str) -> TaskSpec:
    privileges.require_allowed(pusher, draft.config)
    containers.require_allowed(pusher, draft.config)
    privileges.require_plain_labels(pusher, {label for want in draft.resources for label in want.labels})
    own = {key: value for key, value in draft.config.items() if key not in SERVER_KEYS}
    if "storage" in own:
        raise InvalidInputError(f"{path}: config.storage can be set only on the trigger.")
    # The trigger's settings win, or an identity that they lend to one context could be taken to another.
    lent = merge(recipe.settings, {"storage": {"shared_only": True}})
    draft = replace(draft, config=merge(own, lent)).with_sections(workdir=None)
    draft = draft.with_variables({**recipe.envs}, {**recipe.secrets})
    if missing := draft.missing():
        raise InvalidInputError(f"{path}: no value for {', '.join(missing)}. Give the trigger one: --env or --secret.")
    task = resolve(draft).spec
    if task.managed_secrets:  # those that the trigger gives have been taken out
        name = quote(task.managed_secrets[0].name)
        raise InvalidInputError(f"{path}: the trigger gives no secret {name}. Its owner can, with --stored-secret.")
    if local := [place for place, source in task.file_mounts.items() if not is_url(source)]:
        raise NotSupportedError(f"{path}: file_mounts: {local[0]} has nowhere to be copied from. Use the workdir.")
    _vet_volumes(pusher, recipe, task, path)
    return task


def _vet_volumes(pusher: Caller, recipe: Recipe, task: TaskSpec, path: str) -> None:
    lent = {mount.name for each in (specs(recipe.job) if recipe.job else []) for mount in each.volumes.values()}
    if refusal := next(task_volumes.refusals(task), None):
        raise NotSupportedError(f"{path}: {refusal}")
    for place, mount in task.volumes.items():
        if mount.name is None:
            volumes.described(pusher, place, task_volumes.ephemeral(mount))
        elif mount.name not in lent:
            raise InvalidInputError(f"{path}: volume {quote(mount.name)} is not one that the stored task mounts.")
