"""The places that hold repositories: what is read from them, and the commit statuses that they are sent.

`github` and `gitlab` are each a `Forge` over the one client in `api`, which decides what is worth another try. `local`
reads a repository on disk, and `remote` one that has no API. `addresses` finds the forge and the
project in a repository's URL.
"""

from controlplane.ci.forges.addresses import default_api_url, kind_of, project_of
from controlplane.ci.forges.github import GitHub
from controlplane.ci.forges.gitlab import GitLab
from controlplane.ci.forges.local import OnDisk
from controlplane.ci.forges.protocol import Forge, Repository

__all__ = ["default_api_url", "forge", "kind_of", "on_disk", "project_of"]


def forge(kind: str, api_url: str, project: str, token: str | None) -> Forge:
    """With no token it can only read a public repository."""
    return GitHub(api_url, project, token) if kind == "github" else GitLab(api_url, project, token)


def on_disk(file_url: str) -> Repository:
    """It reads this machine's files, so it is only for the local home."""
    return OnDisk(file_url)
