"""Whole, signed deliveries, as each source sends them: `github.push(secret, after=sha)` gives `(headers, body)`.

`github`, `gitlab` and `generic` have the same methods, and `SENDERS` has them by name. Each call makes a new delivery
id unless it is given one, and the same arguments always make the same body.
"""

import base64
import hashlib
import hmac
import json
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode

ZEROS, BEFORE, AFTER = "0" * 40, "b" * 40, "a" * 40
PROJECT, TIME, ACTOR = "acme/widgets", 1_750_000_000, "mona"


class Delivery(NamedTuple):
    headers: dict[str, str]
    body: bytes


@dataclass
class Facts:
    """The keyword arguments of every builder. `delivery` and the sender's own options go to `sign`."""

    after: str = AFTER
    before: str | None = BEFORE  # None: the ref is new
    branch: str = "main"
    message: str = "Tune the kernel"
    paths: tuple[str, ...] | list[str] = ("src/train.py",)  # modified
    time: float = TIME
    project: str = PROJECT
    url: str | None = None  # to clone from, if not the project's on the public forge
    actor: str = ACTOR
    forced: bool = False


class _Sender:
    def push(self, secret, **given):
        facts, options = _split(given)
        return self.sign(secret, *self._push(facts, f"refs/heads/{facts.branch}", facts.after), **options)

    def tag(self, secret, tag="v1.0", *, tag_object=None, **given):
        """`after` is the commit. An annotated tag also has a hash of its own, `tag_object`."""
        facts, options = _split({"before": None, **given})
        return self.sign(secret, *self._push(facts, f"refs/tags/{tag}", tag_object or facts.after), **options)

    def delete(self, secret, **given):
        """Of a branch, which stood at `before`."""
        return self.push(secret, **given, after=ZEROS)

    def pull_request(self, secret, action="open", *, number=7, base="main", fork=False, **given):
        """`action` is open, synchronize, reopen, close or merge, or else is sent as it is. `after` is the head."""
        facts, options = _split({"branch": "feature", **given})
        return self.sign(secret, *self._pull_request(facts, action, number, base, fork), **options)


class GitHub(_Sender):
    def sign(self, secret, event, payload, *, delivery=None, form=False):
        """`payload` is JSON's data, or the body's own bytes."""
        body = urlencode({"payload": _bytes(payload)}).encode() if form else _bytes(payload)
        headers = {
            "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
            "User-Agent": "GitHub-Hookshot/1f2e3d4",
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": delivery or str(uuid.uuid4()),
            "X-GitHub-Hook-ID": "4711",
            "X-Hub-Signature-256": _hex_signature(secret, body),
        }
        return Delivery(headers, body)

    def ping(self, secret, **options):
        payload = {"zen": "Keep it short.", "hook_id": 4711, "repository": self._repository(PROJECT, None, TIME)}
        return self.sign(secret, "ping", payload, **options)

    def _push(self, facts, ref, after):
        page, gone = f"https://github.com/{facts.project}", after == ZEROS
        person = {"name": facts.actor, "email": "dev@example.com"}
        commit = {
            "id": facts.after,
            "tree_id": "7" * 40,
            "distinct": True,
            "message": facts.message,
            "timestamp": _iso(TIME - 86400),
            "url": f"{page}/commit/{facts.after}",
            "author": person,
            "committer": person,
            "added": [],
            "removed": [],
            "modified": list(facts.paths),
        }
        return "push", {
            "ref": ref,
            "before": facts.before or ZEROS,
            "after": after,
            "repository": self._repository(facts.project, facts.url, int(facts.time)),
            "pusher": person,
            "sender": self._user(facts.actor),
            "created": not facts.before,
            "deleted": gone,
            "forced": facts.forced,
            "base_ref": None,
            "compare": f"{page}/compare/{(facts.before or ZEROS)[:12]}...{after[:12]}",
            "commits": [] if gone or ref.startswith("refs/tags/") else [commit],
            "head_commit": None if gone else commit,
        }

    def _pull_request(self, facts, action, number, base, fork):
        api, page = f"https://api.github.com/repos/{facts.project}", f"https://github.com/{facts.project}/pull/{number}"
        pull, issue, now = f"{api}/pulls/{number}", f"{api}/issues/{number}", _iso(facts.time)
        closed, merged, user = action in ("close", "merge"), action == "merge", self._user(facts.actor)
        home = self._repository(facts.project, facts.url, _iso(TIME))
        source = {**self._repository(_fork_of(facts.project), None, now), "fork": True} if fork else home
        links = {
            "self": pull,
            "html": page,
            "issue": issue,
            "comments": f"{issue}/comments",
            "review_comments": f"{pull}/comments",
            "review_comment": f"{api}/pulls/comments{{/number}}",
            "commits": f"{pull}/commits",
            "statuses": f"{api}/statuses/{facts.after}",
        }

        def side(repo, ref, sha):
            label = f"{repo['owner']['login']}:{ref}"
            return {"label": label, "ref": ref, "sha": sha, "user": repo["owner"], "repo": repo}

        request = {
            "url": pull,
            **{f"{name}_url": link for name, link in links.items() if name != "self"},
            "diff_url": f"{page}.diff",
            "patch_url": f"{page}.patch",
            "_links": {name: {"href": link} for name, link in links.items()},
            "id": 900_000 + number,
            "node_id": f"PR_{number}",
            "number": number,
            "state": "closed" if closed else "open",
            "title": facts.message,
            "user": user,
            "created_at": _iso(TIME - 3600),
            "updated_at": now,
            "closed_at": now if closed else None,
            "merged": merged,
            "merged_at": now if merged else None,
            "merged_by": user if merged else None,
            "merge_commit_sha": "e" * 40,
            "mergeable_state": "unknown",
            "head": side(source, facts.branch, facts.after),
            "base": side(home, base, "c" * 40),
            "author_association": "NONE" if fork else "MEMBER",
            "changed_files": len(facts.paths),
            **_all(None, "body assignee milestone auto_merge active_lock_reason mergeable rebaseable"),
            **_all([], "assignees requested_reviewers requested_teams labels"),
            **_all(False, "locked draft maintainer_can_modify"),
            **_all(1, "comments review_comments commits additions deletions"),
        }
        return "pull_request", {
            "action": "closed" if closed else {"open": "opened", "reopen": "reopened"}.get(action, action),
            "number": number,
            **({"before": facts.before or ZEROS, "after": facts.after} if action == "synchronize" else {}),
            "pull_request": request,
            "repository": home,
            "sender": user,
        }

    def _user(self, login):
        api = f"https://api.github.com/users/{_id(login)}"
        lists = "followers following gists starred subscriptions organizations repos events received_events"
        return {
            "login": login,
            "id": _id(login),
            "node_id": f"U_{_id(login)}",
            "avatar_url": f"https://avatars.githubusercontent.com/u/{_id(login)}",
            "gravatar_id": "",
            "url": api,
            "html_url": f"https://github.com/{login}",
            **{f"{name}_url": f"{api}/{name}" for name in lists.split()},
            "type": "User",
            "site_admin": False,
        }

    def _repository(self, project, url, pushed_at):
        """A push gives `pushed_at` in seconds, and other events as text."""
        api, page = f"https://api.github.com/repos/{project}", f"https://github.com/{project}"
        lists = """archive assignees blobs branches collaborators comments commits compare contents contributors
            deployments downloads events forks git_commits git_refs git_tags hooks issue_comment issue_events issues
            keys labels languages merges milestones notifications pulls releases stargazers statuses subscribers
            subscription tags teams trees"""
        return {
            "id": _id(project),
            "node_id": f"R_{_id(project)}",
            "name": project.rpartition("/")[2],
            "full_name": project,
            "owner": self._user(project.partition("/")[0]),
            "url": api,
            "html_url": page,
            "svn_url": page,
            "git_url": f"git://github.com/{project}.git",
            "ssh_url": f"git@github.com:{project}.git",
            "clone_url": url or f"{page}.git",
            **{f"{name}_url": f"{api}/{name}" for name in lists.split()},
            "created_at": _iso(TIME - 10**7),
            "updated_at": _iso(TIME - 10**5),
            "pushed_at": pushed_at,
            "default_branch": "main",
            "visibility": "private",
            "topics": [],
            "custom_properties": {},
            **_all(None, "description homepage language mirror_url license"),
            **_all(True, "private has_issues has_projects has_downloads has_wiki"),
            **_all(False, "fork has_pages archived is_template web_commit_signoff_required"),
            **_all(1, "size stargazers_count watchers_count forks_count open_issues_count forks open_issues watchers"),
        }


class GitLab(_Sender):
    """Its pushes tell neither their time nor whether they were forced."""

    def sign(self, secret, event, payload, *, delivery=None, signed=False):
        """`signed` uses the secret as a signing token, and not as a secret token."""
        body, delivery = _bytes(payload), delivery or str(uuid.uuid4())
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "GitLab/19.0.0",
            "X-Gitlab-Event": event,
            "X-Gitlab-Instance": "https://gitlab.com",
            "X-Gitlab-Event-UUID": str(uuid.uuid4()),
            "Idempotency-Key": delivery,
        }
        if not signed:
            return Delivery({**headers, "X-Gitlab-Token": secret}, body)
        key, now = base64.b64decode(secret.removeprefix("whsec_")), str(int(datetime.now(UTC).timestamp()))
        signature = base64.b64encode(hmac.digest(key, f"{delivery}.{now}.".encode() + body, "sha256")).decode()
        standard = {"webhook-id": delivery, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
        return Delivery({**headers, **standard}, body)

    def _push(self, facts, ref, after):
        gone, is_tag = after == ZEROS, ref.startswith("refs/tags/")
        project = self._project(facts.project, facts.url)
        commits = [] if gone else [{**self._commit(facts), "added": [], "modified": list(facts.paths), "removed": []}]
        return "Tag Push Hook" if is_tag else "Push Hook", {
            **_all("tag_push" if is_tag else "push", "object_kind event_name"),
            "before": facts.before or ZEROS,
            "after": after,
            "ref": ref,
            "ref_protected": False,
            "checkout_sha": None if gone else facts.after,
            "message": None,
            **{f"user_{name}": value for name, value in self._user(facts.actor).items() if name != "avatar_url"},
            "user_avatar": None,
            "project_id": project["id"],
            "project": project,
            "commits": commits,
            "total_commits_count": len(commits),
            "push_options": {},
            "repository": {name: project[name] for name in ("name", "url", "homepage", "git_http_url", "git_ssh_url")},
        }

    def _pull_request(self, facts, action, number, base, fork):
        home = self._project(facts.project, facts.url)
        source = self._project(_fork_of(facts.project), None) if fork else home
        request = {
            "id": 900_000 + number,
            "iid": number,
            "title": facts.message,
            "description": "",
            "author_id": _id(facts.actor),
            "state": {"close": "closed", "merge": "merged"}.get(action, "opened"),
            "action": "update" if action == "synchronize" else action,
            **({"oldrev": facts.before} if action == "synchronize" else {}),
            "created_at": _iso(TIME - 3600),
            "updated_at": f"{datetime.fromtimestamp(facts.time, UTC):%Y-%m-%d %H:%M:%S} UTC",
            "source_branch": facts.branch,
            "source_project_id": source["id"],
            "source": source,
            "target_branch": base,
            "target_project_id": home["id"],
            "target": home,
            "last_commit": self._commit(facts),
            "url": f"{home['web_url']}/-/merge_requests/{number}",
            "draft": False,
            "detailed_merge_status": "checking",
            **_all([], "assignee_ids reviewer_ids labels"),
        }
        return "Merge Request Hook", {
            **_all("merge_request", "object_kind event_type"),
            "user": self._user(facts.actor),
            "project": home,
            "object_attributes": request,
            "labels": [],
            "changes": {},
            "repository": {name: home[name] for name in ("name", "url", "description", "homepage")},
        }

    def _commit(self, facts):
        return {
            "id": facts.after,
            "message": facts.message,
            "title": facts.message.partition("\n")[0],
            "timestamp": _iso(TIME - 86400),
            "url": f"https://gitlab.com/{facts.project}/-/commit/{facts.after}",
            "author": {"name": facts.actor, "email": "[REDACTED]"},
        }

    def _user(self, name):
        return {"id": _id(name), "name": name.title(), "username": name, "avatar_url": None, "email": "[REDACTED]"}

    def _project(self, path, url):
        page = f"https://gitlab.com/{path}"
        return {
            "id": _id(path),
            "name": path.rpartition("/")[2],
            "namespace": path.partition("/")[0],
            "path_with_namespace": path,
            "visibility_level": 0,
            "default_branch": "main",
            **_all(None, "description avatar_url ci_config_path"),
            **_all(page, "web_url homepage"),
            **_all(url or f"{page}.git", "git_http_url http_url"),
            **_all(f"git@gitlab.com:{path}.git", "git_ssh_url ssh_url url"),
        }


class Generic(_Sender):
    def sign(self, secret, event, payload, *, delivery=None):
        """`event` is not sent: this format has it in the body."""
        body = _bytes(payload)
        headers = {
            "Content-Type": "application/json",
            "X-Skyless-Delivery": delivery or str(uuid.uuid4()),
            "X-Skyless-Signature-256": _hex_signature(secret, body),
        }
        return Delivery(headers, body)

    def _push(self, facts, ref, after):
        whole = facts.before and not facts.forced and after != ZEROS
        event = "tag" if ref.startswith("refs/tags/") else "push"
        return event, {**self._facts(facts), "event": event, "ref": ref, "paths": list(facts.paths) if whole else None}

    def _pull_request(self, facts, action, number, base, fork):
        return "pull_request", {
            **self._facts(facts),
            "event": "pull_request",
            "pull_request": number,
            "branch": facts.branch,
            "base_branch": base,
            "fork": fork,
            "before": facts.before if action == "synchronize" else None,
            **({"commit": ZEROS, "before": facts.after} if action in ("close", "merge") else {}),
        }

    def _facts(self, facts):
        return {
            "commit": facts.after,
            "before": facts.before,
            "timestamp": facts.time,
            "message": facts.message,
            "actor": facts.actor,
            "repository": facts.url or facts.project,
        }


github, gitlab, generic = GitHub(), GitLab(), Generic()
SENDERS = {"github": github, "gitlab": gitlab, "generic": generic}


def _split(given):
    facts = {name: value for name, value in given.items() if name in Facts.__dataclass_fields__}
    return Facts(**facts), {name: value for name, value in given.items() if name not in facts}


def _all(value, names):
    return dict.fromkeys(names.split(), value)


def _bytes(payload):
    return payload if isinstance(payload, bytes) else json.dumps(payload, separators=(",", ":")).encode()


def _hex_signature(secret, body):
    return "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()


def _iso(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _id(name):
    return 1 + int(hashlib.sha256(name.encode(errors="replace")).hexdigest()[:7], 16)


def _fork_of(project):
    return f"stranger/{project.rpartition('/')[2]}"
