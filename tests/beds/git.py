"""Real git repositories, and a real `git http-backend` on loopback to serve them."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


def git(directory, *arguments, stdin=None):
    """What git printed. It reads none of the user's settings."""
    env = {"PATH": os.environ["PATH"], **ISOLATED}
    done = subprocess.run(["git", *arguments], cwd=directory, env=env, input=stdin or b"", capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


class Repo:
    """A bare repository whose default branch is `main`."""

    def __init__(self, path):
        self.path = Path(path).absolute()
        self.path.mkdir(parents=True, exist_ok=True)
        self.file_url = f"file://{self.path}"
        self._commits = 0
        self.git("init", "--quiet", "--bare", "--template=", "--initial-branch=main")

    def git(self, *arguments, stdin=None):
        return git(self.path, *arguments, stdin=stdin)

    def commit(self, files, message="A change", branch="main", submodules=None):
        """Writes `files`, deletes those that are None, and returns the hash. A new branch starts from `main`.

        A file that starts with `#!` is executable. `submodules` maps paths to commits.
        """
        listed = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        tips = dict(line.split() for line in listed.splitlines())
        parent = tips.get(branch) or tips.get("main")
        self._commits += 1
        lines = [
            f"commit refs/heads/{branch}",
            "mark :1",
            f"committer Tester <tester@example.com> {1_700_000_000 + self._commits} +0000",
            _data(message),
            *([f"from {parent}"] if parent else []),
        ]
        for name, text in files.items():
            if text is None:
                lines.append(f"D {name}")
            else:
                lines += [f"M {'755' if text.startswith('#!') else '644'} inline {name}", _data(text)]
        lines += [f"M 160000 {sha} {name}" for name, sha in (submodules or {}).items()]
        return self.git("fast-import", "--quiet", stdin="\n".join([*lines, "", "get-mark :1", ""]).encode())

    def tag(self, name, sha, annotated=False):
        if annotated:
            self.git("-c", "user.name=Tester", "-c", "user.email=tester@example.com", "tag", "-fam", name, name, sha)
        else:
            self.set_ref(f"refs/tags/{name}", sha)

    def set_ref(self, ref, sha):
        """`ref` is a whole name, such as refs/pull/7/head. None deletes it."""
        self.git("update-ref", *((ref, sha) if sha else ("-d", ref)))


def _data(text):
    return f"data {len(text.encode())}\n{text}"


class GitServer:
    """Serves the bare repositories under `root` over smart HTTP. With a `token`, that must be the Basic password."""

    def __init__(self, root, token=None):
        self.root, self.token = Path(root), token
        self.passwords = []  # of each request, or None
        self.failures = 0  # this many of the next requests get a 503
        self.old_protocol = False  # version 0, in which a commit that no ref names cannot be asked for
        self.redirect = None  # another server, to which requests that are let in are sent on
        self.open = threading.Event()  # requests wait while it is clear
        self.open.set()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.bed = self
        self._server.handle_error = lambda *_: None  # a client that was cancelled has hung up
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    def url(self, name):
        """`name` is the repository's path under the root."""
        return f"http://127.0.0.1:{self._server.server_port}/{name}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        bed, body = self.server.bed, self._body()
        basic = self.headers.get("Authorization", "").removeprefix("Basic ")
        password = base64.b64decode(basic).decode().partition(":")[2] if basic else None
        bed.passwords.append(password)
        bed.open.wait()
        if bed.failures:
            bed.failures -= 1
            self._answer(503)
        elif bed.token is not None and password != bed.token:
            self._answer(401, {"WWW-Authenticate": 'Basic realm="git"'})
        elif bed.redirect:
            self._answer(302, {"Location": bed.redirect.url(self.path[1:])})
        else:
            self._backend(bed, body)

    def do_POST(self):
        self.do_GET()

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _backend(self, bed, body):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            **ISOLATED,
            "GIT_PROJECT_ROOT": str(bed.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": "" if bed.old_protocol else self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": unquote(path),
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        self._answer(int(headers.pop("Status", "200").split()[0]), headers, content)

    def _answer(self, status, headers=None, content=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
