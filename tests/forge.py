"""GitHub's and GitLab's APIs on one loopback port, over a real repository. It refuses what they would refuse.

    with FakeForge(Repo(tmp_path / "widgets.git")) as forge:
        ...  # give forge.api_url("github"), forge.project and forge.token to what is tested
        assert forge.states(sha) == ["pending", "success"]

It does not serve git itself: `tests.beds.git.GitServer` does.
"""

import base64
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from tests.beds.git import ISOLATED
from tests.payloads import PROJECT

TOKEN = "forge-token-5f1c9e"


class Recorded(NamedTuple):
    state: str  # in the forge's own word
    context: str
    description: str
    ref: str | None = None  # only GitLab has one


class Request(NamedTuple):
    method: str
    target: str  # as it was sent
    headers: dict[str, str]
    body: bytes


class Reply(Exception):
    def __init__(self, status, body, headers=None):
        self.status, self.headers = status, headers or {}
        self.body = body if isinstance(body, bytes) else json.dumps(body).encode()


class FakeForge:
    def __init__(self, repo, *, project=PROJECT, token=TOKEN, private=True):
        self.repo, self.project, self.token = repo, project, token
        self._private, self._bases, self._lock = private, {}, threading.Lock()
        self.reset()

    def reset(self):
        """Forgets all but the repository and its pull requests, so that tests can share one."""
        self.private = self._private
        self.read_only = False  # the token may not post statuses
        self.down = False  # every request gets a 503
        self.most_diffs = 1000  # GitLab's limit on the files of a diff
        self.requests = []
        self._statuses, self._failures = {}, []

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.forge = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def api_url(self, kind):
        return f"http://127.0.0.1:{self._server.server_port}/api/{ {'github': 'v3', 'gitlab': 'v4'}[kind] }"

    def statuses(self, sha):
        """Every one that was accepted, oldest first."""
        return list(self._statuses.get(sha, ()))

    def states(self, sha):
        return [status.state for status in self.statuses(sha)]

    def fail(self, calls=1, status=503, body=b"<html>Try later</html>", headers=None):
        """The next `calls` requests get this answer, and do nothing."""
        self._failures += [Reply(status, body, headers) for _ in range(calls)]

    def pull_request(self, number, sha, base="main"):
        """Opens or updates it, under both forges' refs."""
        self._bases[number] = base
        for space in ("pull", "merge-requests"):
            self.repo.set_ref(f"refs/{space}/{number}/head", sha)

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            if self.down:
                return Reply(503, b"<html>Down for maintenance</html>")
            if self._failures:
                return self._failures.pop(0)
            try:
                return (_GitLab if request.target.startswith("/api/v4/") else _GitHub)(self, request).answer()
            except Reply as refusal:
                return refusal


class _Api:
    """One request. A route's groups are unquoted only after it has matched."""

    def __init__(self, forge, request):
        self.forge, self.request, self.headers = forge, request, request.headers
        self.path, _, query = request.target.partition("?")
        self.query = dict(parse_qsl(query))

    def route(self, rest, routes, missing):
        for pattern, handler in routes.items():
            if found := re.fullmatch(pattern, f"{self.request.method} {rest}"):
                return handler(*map(unquote, found.groups()))
        return missing

    def git(self, *arguments):
        env = {"PATH": os.environ["PATH"], **ISOLATED, "GIT_LITERAL_PATHSPECS": "1"}
        done = subprocess.run(["git", *arguments], cwd=self.forge.repo.path, env=env, capture_output=True)
        return None if done.returncode else done.stdout

    def commit(self, name):
        found = self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return found and found.decode().strip()

    def merge_base(self, one, other):
        found = self.git("merge-base", "--end-of-options", one, other)
        return found and found.decode().strip()

    def diff(self, start, end):
        """Each file's old and new name."""
        words, pairs = iter(self.git("diff-tree", "-r", "-M", "-z", "--name-status", start, end).split(b"\0")[:-1]), []
        for change in words:
            old = next(words).decode()
            pairs.append((old, next(words).decode() if change.startswith(b"R") else old))
        return pairs

    def proposed(self, number, missing):
        """A pull request's head, and its diff."""
        if int(number) not in self.forge._bases:
            raise missing
        head = self.commit(f"refs/pull/{number}/head")
        return head, self.diff(self.merge_base(f"refs/heads/{self.forge._bases[int(number)]}", head), head)

    def page(self, items, usual):
        size, number = min(int(self.query.get("per_page", usual)), 100), int(self.query.get("page", 1))
        return Reply(200, items[(number - 1) * size : number * size])

    def record(self, sha, status):
        self.forge._statuses.setdefault(sha, []).append(status)
        return Reply(201, {"id": len(self.forge.requests), "description": status.description})


class _GitHub(_Api):
    def answer(self):
        given, missing = self.headers.get("authorization"), Reply(404, {"message": "Not Found"})
        if "user-agent" not in self.headers:
            return Reply(403, b"A User-Agent header is required.")
        if given and given not in (f"Bearer {self.forge.token}", f"token {self.forge.token}"):
            return Reply(401, {"message": "Bad credentials"})
        found = re.fullmatch("/api/v3/repos/([^/]+/[^/]+)/(.*)", self.path)
        hidden = not given and (self.forge.private or self.request.method == "POST")
        if not found or found[1].lower() != self.forge.project.lower() or hidden:
            return missing
        routes = {
            "POST statuses/([^/]+)": self.status,
            "GET contents/(.+)": self.contents,
            "GET commits/(.+)": self.head,
            r"GET compare/(.+)\.\.\.(.+)": self.compare,
            "GET pulls/([0-9]+)/files": lambda number: self.page(self.files(self.proposed(number, missing)[1]), 30),
        }
        return self.route(found[2], routes, missing)

    def status(self, sha):
        body = json.loads(self.request.body)
        status = Recorded(body.get("state"), body.get("context", "default"), body.get("description", ""))
        if self.forge.read_only:
            return Reply(403, {"message": "Resource not accessible by personal access token"})
        if self.commit(sha) != sha:
            return Reply(422, {"message": f"No commit found for SHA: {sha}"})
        faults = {
            "state is not included in the list": status.state not in ("error", "failure", "pending", "success"),
            "description is too long (maximum is 140 characters)": len(status.description) > 140,
            "description doesn't accept 4-byte Unicode": max(status.description, default="") > "\uffff",
        }
        if errors := [{"resource": "Status", "code": "custom", "message": text} for text in faults if faults[text]]:
            return Reply(422, {"message": "Validation Failed", "errors": errors})
        return self.record(sha, status)

    def contents(self, path):
        ref, accept = self.query.get("ref", "HEAD"), self.headers.get("accept", "")
        if not (commit := self.commit(ref)):
            return Reply(404, {"message": f"No commit found for the ref {ref}"})
        if (content := self.git("cat-file", "blob", f"{commit}:{path}")) is None:
            if not self.git("ls-tree", commit, "--", path):
                return Reply(404, {"message": "Not Found"})
            return Reply(200, {"type": "dir", "size": 0, "path": path, "entries": []} if ".object" in accept else [])
        if ".raw" in accept:
            return Reply(200, content)
        encoding, text = ("none", "") if len(content) > 2**20 else ("base64", base64.encodebytes(content).decode())
        return Reply(200, {"type": "file", "size": len(content), "path": path, "encoding": encoding, "content": text})

    def head(self, ref):
        if not (commit := self.commit(ref)):
            return Reply(422, {"message": f"No commit found for SHA: {ref}"})
        return Reply(200, commit.encode() if ".sha" in self.headers.get("accept", "") else {"sha": commit})

    def compare(self, base, head):
        if not (start := self.merge_base(base, head)):
            return Reply(404, {"message": "Not Found"})
        status = "identical" if base == head else {base: "ahead", head: "behind"}.get(start, "diverged")
        return Reply(200, {"status": status, "files": self.files(self.diff(start, head))[:300]})

    def files(self, pairs):
        return [{"filename": new, **({"previous_filename": old} if old != new else {})} for old, new in pairs[:3000]]


class _GitLab(_Api):
    def answer(self):
        given = self.headers.get("private-token") or self.headers.get("authorization", "").removeprefix("Bearer ")
        if given != self.forge.token and (given or self.request.method == "POST"):
            return Reply(401, {"message": "401 Unauthorized"})
        found = re.fullmatch("/api/v4/projects/([^/]+)/(.*)", self.path)
        if not found or unquote(found[1]).lower() != self.forge.project.lower() or (self.forge.private and not given):
            return _not_found("Project")
        routes = {
            "POST statuses/([^/]+)": self.status,
            "GET repository/files/([^/]+)/raw": self.raw,
            "GET repository/branches/([^/]+)": lambda name: self.ref("Branch", f"refs/heads/{name}"),
            "GET repository/tags/([^/]+)": lambda name: self.ref("Tag", f"refs/tags/{name}"),
            "GET repository/commits/([^/]+)": lambda name: Reply(200, {"id": self.need("Commit", name)}),
            "GET repository/compare": self.compare,
            "GET merge_requests/([0-9]+)(/diffs|)": self.merge_request,
        }
        return self.route(found[2], routes, Reply(404, {"error": "404 Not Found"}))

    def need(self, what, name):
        if not (commit := self.commit(name)):
            raise _not_found(what)
        return commit

    def ref(self, what, name):
        return Reply(200, {"name": name.split("/", 2)[2], "commit": {"id": self.need(what, name)}})

    def status(self, sha):
        is_json = self.headers.get("content-type") == "application/json"
        body = {
            **self.query,
            **(json.loads(self.request.body) if is_json else dict(parse_qsl(self.request.body.decode()))),
        }
        if self.forge.read_only:
            return Reply(403, {"error": "insufficient_scope", "scope": "api"})
        if body.get("state") not in ("pending", "running", "success", "failed", "canceled", "skipped"):
            return Reply(400, {"error": "state does not have a valid value"})
        sha = self.need("Commit", sha)
        ref = body.get("ref") or self.some_ref(sha)
        status = Recorded(body["state"], body.get("name", "default"), body.get("description", ""), ref)
        if long := [name for name, value in status._asdict().items() if len(value) > 255]:
            return Reply(400, {"message": {long[0]: ["is too long (maximum is 255 characters)"]}})
        earlier = [each.state for each in self.forge.statuses(sha) if (each.context, each.ref) == (status.context, ref)]
        step = (earlier[-1] if earlier else None, status.state)  # after an end, any state begins a new run
        if step in (("pending", "pending"), ("running", "pending"), ("running", "running")):
            verb = "enqueue" if status.state == "pending" else "run"
            return Reply(400, {"message": f"Cannot transition status via :{verb} from :{step[0]}"})
        return self.record(sha, status)

    def some_ref(self, sha):
        if earlier := [each for each in self.forge.statuses(sha) if each.ref]:
            return earlier[-1].ref
        if not (branches := self.git("for-each-ref", "--format=%(refname:lstrip=2)", "--contains", sha, "refs/heads")):
            raise _not_found("References for commit")
        return branches.decode().split()[0]

    def raw(self, path):
        content = self.git("cat-file", "blob", f"{self.need('Commit', self.query.get('ref', 'HEAD'))}:{path}")
        return _not_found("File") if content is None else Reply(200, content)

    def compare(self):
        start, end = self.need("Ref", self.query["from"]), self.need("Ref", self.query["to"])
        pairs = self.diff(start if self.query.get("straight") == "true" else self.merge_base(start, end), end)
        return Reply(200, {"diffs": self.diffs(pairs), "compare_timeout": len(pairs) > self.forge.most_diffs})

    def merge_request(self, number, diffs):
        head, pairs = self.proposed(number, Reply(404, {"message": "404 Not found"}))
        if diffs:
            return self.page(self.diffs(pairs), 20)
        count = f"{self.forge.most_diffs}+" if len(pairs) > self.forge.most_diffs else str(len(pairs))
        return Reply(200, {"iid": int(number), "sha": head, "changes_count": count})

    def diffs(self, pairs):
        return [{"old_path": old, "new_path": new} for old, new in pairs[: self.forge.most_diffs]]


def _not_found(what):
    return Reply(404, {"message": f"404 {what} Not Found"})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        reply = self.server.forge.answer(Request(self.command, self.path, headers, body))
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
            self.send_header(name, value)
        try:
            self.end_headers()
            self.wfile.write(reply.body)
        except ConnectionError:  # the caller had read enough, or was killed
            pass

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
