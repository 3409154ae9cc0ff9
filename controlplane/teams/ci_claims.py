"""What GitHub's and GitLab's ID tokens say about a CI job, and whether a rule's terms accept that job."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from controlplane.store.trust import Terms
from controlplane.teams.id_tokens import Claims
from skyless.spec.errors import AuthenticationError

# The events whose jobs run the code of the ref that their token names, at the word of someone with write access.
# Others need a rule's consent. On GitHub, pull_request_target, workflow_run and issue_comment name the base branch
# while acting on a stranger's input; pull_request names refs/pull/N/merge, which no pattern for branches matches.
# On GitLab, a merge request's pipeline and its children name the source branch, and may run it merged with another.
USUAL_EVENTS = {
    "github": ("push", "pull_request", "merge_group", "release", "create", "schedule", "workflow_dispatch"),
    "gitlab": ("push", "web", "schedule", "api", "trigger", "pipeline"),
}
_MAY_COME_FROM_A_FORK = ("merge_request_event", "parent_pipeline")
_REF_PREFIXES = {"branch": "refs/heads/", "tag": "refs/tags/"}


@dataclass(frozen=True)
class CiJob:
    source: str
    issuer: str
    audiences: tuple[str, ...]
    repo_id: int
    ref: str  # in full, so that a tag is never taken for the branch of the same name
    event: str

    @property
    def is_usual(self) -> bool:
        return self.event in USUAL_EVENTS[self.source]


def read(claims: Claims) -> CiJob:
    """From claims that have been verified."""
    issuer, audience = _text(claims, "iss").rstrip("/"), claims["aud"]
    listed = audience if isinstance(audience, list) else [audience]
    audiences = tuple(each.rstrip("/") for each in listed if isinstance(each, str))
    if "repository_id" in claims:
        repo_id, ref, event = _number(claims, "repository_id"), _text(claims, "ref"), _text(claims, "event_name")
        return CiJob("github", issuer, audiences, repo_id, ref, event)
    if "project_id" not in claims:
        raise AuthenticationError("The ID token has neither GitHub's repository_id nor GitLab's project_id.")
    repo_id, event = _number(claims, "project_id"), _text(claims, "pipeline_source")
    _refuse_forks(claims, repo_id, event)
    if (prefix := _REF_PREFIXES.get(_text(claims, "ref_type"))) is None:
        raise AuthenticationError("The ID token's ref_type is neither branch nor tag.")
    return CiJob("gitlab", issuer, audiences, repo_id, prefix + _text(claims, "ref"), event)


def accepts(terms: Terms, job: CiJob) -> bool:
    return (
        (terms.source, terms.issuer, terms.repo_id) == (job.source, job.issuer, job.repo_id)
        and terms.audience in job.audiences
        and any(fnmatchcase(job.ref, pattern) for pattern in terms.refs)
        and (job.is_usual or job.event in terms.allow_events)
    )


def _refuse_forks(claims: Claims, project_id: int, event: str) -> None:
    """A fork's merge request can run in the parent project, under the name of the fork's branch, such as main."""
    if "job_project_id" in claims:
        if _number(claims, "job_project_id") != project_id:
            raise AuthenticationError("The pipeline of a merge request from a fork cannot log in.")
    elif event in _MAY_COME_FROM_A_FORK:
        raise AuthenticationError(
            f"A {event} pipeline can log in only from GitLab 18.4 on. Earlier ID tokens do not tell forks apart."
        )


def _text(claims: Claims, name: str) -> str:
    value = claims.get(name)
    if not (isinstance(value, str) and value):
        raise AuthenticationError(f"The ID token has no {name} claim.")
    return value


def _number(claims: Claims, name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text := str(claims[name])):
        raise AuthenticationError(f"The ID token's {name} is not a number.")
    return int(text)
