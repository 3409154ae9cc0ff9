"""How the control plane reaches a trigger's repository. Always the trigger's own, never one that a payload names."""

from controlplane import outbound
from controlplane.ci import forges, recipes
from controlplane.ci.calls import Failed
from controlplane.ci.forges.protocol import Forge, Repository
from controlplane.ci.forges.remote import Remote
from controlplane.store import vault
from controlplane.store.triggers import Trigger, TriggerSecrets
from controlplane.store.work import Work
from skyless.spec import git
from skyless.spec.wire.triggers import Rules


def is_on_disk(rules: Rules) -> bool:
    return rules.repo is not None and git.address(rules.repo).scheme == "file"


def can_be_asked(rules: Rules) -> bool:
    """Whether the control plane can find where a ref stands. It logs in nowhere by SSH."""
    return bool(rules.api_url or (rules.repo and git.address(rules.repo).scheme != "ssh"))


def for_reading(work: Work, trigger: Trigger, project: str) -> Repository | None:
    rules = trigger.rules
    if rules.repo and is_on_disk(rules):
        return forges.on_disk(rules.repo) if outbound.is_private_allowed() else None
    token = recipes.git_token(work, trigger)
    if forge := _forge(rules, project, _forge_token(work, trigger) or token):
        return forge
    return Remote(rules.repo, token) if rules.repo and can_be_asked(rules) else None


def for_statuses(work: Work, trigger: Trigger, project: str) -> Forge:
    token = _forge_token(work, trigger)
    forge = _forge(trigger.rules, project, token) if token else None
    if forge is None:
        raise Failed("the trigger has no forge token any more, or the payload named no repository", final=True)
    return forge


def _forge(rules: Rules, named: str, token: str | None) -> Forge | None:
    """A repository on disk has no name on a forge, but the one that its payloads give it."""
    project = forges.project_of(rules.repo or "") or named
    return (
        forges.forge(rules.forge, rules.api_url, project, token) if rules.forge and rules.api_url and project else None
    )


def _forge_token(work: Work, trigger: Trigger) -> str | None:
    secrets = work.get(TriggerSecrets, TriggerSecrets.key(trigger.id))
    sealed = secrets.sealed_forge_token if secrets else None
    return sealed and vault.unseal(sealed, trigger.workspace)
