"""Runs git for a job: with its credential, without prompts, and only for as long as it makes progress.

The credential travels as environment, and is offered to the workdir's own host alone, wherever a redirect or a
submodule leads. Nothing here is written to a repository's config.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Iterator
from urllib.parse import unquote, urlsplit

from . import ending
from .downloads import Cancelled
from .run import Run
from .shell import Unrunnable

SCRIPT = "git"  # the name that its processes are marked with
TOKEN, SSH_KEY = "GIT_TOKEN", "GIT_SSH_KEY"
PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0)  # seconds before each further try
SILENCE = 120.0  # seconds without progress after which a transfer is given up
SAID_KEPT = 300  # characters

SETTINGS = (
    "gc.auto=0",  # these three would leave processes behind
    "maintenance.auto=false",
    "core.fsmonitor=",
    "submodule.recurse=false",
    "fetch.recurseSubmodules=no",
    "fetch.unpackLimit=1",  # a pack arrives whole or not at all
)
HELPER = (
    '!f() { test "$1" != get || printf "username=%s\\npassword=%s\\n" "$SKYLESS_GIT_USER" "$SKYLESS_GIT_TOKEN"; }; f'
)
SSH = (
    'f() { for word; do case $word in "$SKYLESS_GIT_HOST"|*@"$SKYLESS_GIT_HOST") test -z "$SKYLESS_GIT_KEY" || '
    'set -- -i "$SKYLESS_GIT_KEY" -oIdentitiesOnly=yes -oIdentityAgent=none "$@"; break;; esac; done; '
    'exec ssh -oBatchMode=yes -oStrictHostKeyChecking=accept-new "-oUserKnownHostsFile=$SKYLESS_GIT_KNOWN" '
    '-oControlPath=none -oForwardAgent=no -oConnectTimeout=20 -oServerAliveInterval=15 -oLogLevel=ERROR "$@"; }; f'
)
# Of the node's and the job's variables. Any other GIT_* could aim git at another repository, or trace the credential.
PASSED_ON = re.compile(r"GIT_SSL_\w+|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|GIT_EXEC_PATH|(?i:(https?|all|no)_proxy)")

DENIED = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied \(|returned error: 40[13]"
    r"|Access denied|Load key "
)
HOPELESS = re.compile(
    r"[Rr]epository (.* )?not found|does not appear to be a git repository|could not be found|returned error: 404"
    r"|Host key verification failed|certificate|transport '.*' not allowed|No space left|quota exceeded|ssh: not found"
)
TRANSIENT = re.compile(
    r"Could not resolve|Failed to connect|Couldn't connect|[Cc]onnection (refused|reset|closed)|timed out|Timeout"
    r"|unreachable|No route to host|(returned error:|HTTP) (408|429|5\d\d)|early EOF|unexpected disconnect"
    r"|RPC failed; curl|Empty reply|(Recv|Send) failure|gnutls_handshake|GnuTLS recv|SSL_(read|connect|ERROR)"
    r"|hung up unexpectedly|Broken pipe|kex_exchange_identification|no progress"
)
DECLINED = re.compile(r"not our ref|unadvertised object|[Cc]ouldn't find remote ref|does not support shallow")
NOISE = re.compile(r"\d+% \(|objects: \d|^remote: Total|^hint:|^From |^Please make sure|^and the repository exists")


class Failed(Exception):
    """git's own last words. Another way of asking may yet work."""


class Git:
    def __init__(self, run: Run, url: str, variables: dict[str, str], lock: int) -> None:
        """`variables` are the job's envs and secrets. Each process holds `lock`, in case it outlives the agent."""
        node = run.node
        self._run, self._lock = run, lock
        self._token = variables.get(TOKEN, "").strip() if url.startswith(("https://", "http://")) else ""
        self._key = variables.get(SSH_KEY, "").strip() if uses_ssh(url) else ""
        self._settings = list(SETTINGS)
        known_hosts = (node.state / "git-known-hosts", node.home / ".ssh/known_hosts")
        self._env = {
            **{name: value for name, value in node.env.items() if not name.startswith("GIT_")},
            **{name: value for name, value in {**node.env, **variables}.items() if PASSED_ON.fullmatch(name)},
            **run.markers(SCRIPT),
            "HOME": str(node.home),
            "LC_ALL": "C",
            "GIT_ALLOW_PROTOCOL": "https:http:ssh:file" if url.startswith("file://") else "https:http:ssh",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ASKPASS": "",
            "GCM_INTERACTIVE": "never",
            "GIT_LFS_SKIP_SMUDGE": "1",  # those files are fetched afterwards, together
            "GIT_LFS_FORCE_PROGRESS": "1",
            "GIT_SSH_COMMAND": SSH,
            "GIT_SSH_VARIANT": "ssh",
            "SKYLESS_GIT_HOST": _host(url),
            "SKYLESS_GIT_KNOWN": " ".join(f'"{file}"'.replace("%", "%%") for file in known_hosts),
        }
        for program in ("git", "ssh") if uses_ssh(url) else ("git",):
            if not self.has(program):
                raise Unrunnable(f"This node has no {program}, which the workdir needs. Use an image that has it.")
        if url.startswith(("https://", "http://")):
            self._aim_at(url)

    def _aim_at(self, url: str) -> None:
        parts, host = urlsplit(url), _host(url)
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        # Submodules on the same host are often written for SSH, and this job has no key.
        self._settings += [f"url.{origin}/.insteadOf={form}" for form in (f"git@{host}:", f"ssh://git@{host}/")]
        if not self._token:
            return
        if not self._token.isprintable():
            raise Unrunnable(f"{TOKEN} must be one line.")
        # The empty helper drops the node's own, which would be asked to store the token.
        self._settings += ["credential.helper=", f"credential.{origin}.helper={HELPER}"]
        usual = "x-token-auth" if host == "bitbucket.org" else "oauth2" if "gitlab" in host else "x-access-token"
        self._env.update(SKYLESS_GIT_USER=unquote(parts.username or usual), SKYLESS_GIT_TOKEN=self._token)

    def has(self, program: str) -> bool:
        return shutil.which(program, path=self._env.get("PATH")) is not None

    @contextlib.contextmanager
    def holding_key(self) -> Iterator[None]:
        """ssh reads a key only from a path, so on Linux it is given the path of a file that is in memory."""
        if not self._key:
            yield
            return
        with contextlib.ExitStack() as stack:
            try:
                descriptor = os.memfd_create("key")
                stack.callback(os.close, descriptor)
                path = f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}"
                os.close(os.open(path, os.O_RDONLY))
            except (AttributeError, OSError):
                path = str(key_file(self._run))
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
                stack.callback(os.close, descriptor)
                stack.callback(os.unlink, path)
            os.fchmod(descriptor, 0o600)
            os.write(descriptor, "".join(f"{line}\n" for line in self._key.splitlines()).encode())
            self._env["SKYLESS_GIT_KEY"] = path.replace("%", "%%")
            yield

    def local(self, directory: Path, *arguments: str) -> str:
        return self._call(directory, arguments, float("inf"))

    def attempt(self, directory: Path, *arguments: str) -> str | None:
        """None if it failed."""
        try:
            return self.local(directory, *arguments)
        except Failed:
            return None

    def remote(self, directory: Path, url: str, *arguments: str) -> str:
        """A command that talks to `url`. It raises `Unrunnable` where no other command would fare better."""
        pauses = list(PAUSES)
        while True:
            try:
                return self._call(directory, arguments, SILENCE)
            except Failed as failure:
                said = str(failure)
                if DENIED.search(said):
                    raise Unrunnable(f"{self._denial(url, said)} git said: {said}") from None
                if HOPELESS.search(said):
                    raise Unrunnable(f"Cannot fetch {url}. git said: {said}") from None
                if DECLINED.search(said) or not TRANSIENT.search(said):
                    raise
                if not pauses:
                    raise Unrunnable(f"Cannot reach {url} after {len(PAUSES) + 1} tries. git said: {said}") from None
                self._run.tell(f"Trying {url} again. git said: {said}")
            if self._run.await_record(lambda record: record.ending is not None, pauses.pop(0)):
                raise Cancelled

    def _denial(self, url: str, said: str) -> str:
        if _host(url) != self._env["SKYLESS_GIT_HOST"] or (self._token and "could not read" in said):
            return f"{url} needs a credential for another host, and the job's goes only to the workdir's own host."
        if self._token or (self._key and uses_ssh(url)):
            return f"{url} refused the job's {TOKEN if self._token else SSH_KEY}."
        if self._key:
            return f"{url} asks for a token, and the job has an SSH key."
        wanted = "GIT_SSH_KEY_PATH" if uses_ssh(url) else TOKEN
        return f"{url} is private or does not exist. If it is private, set {wanted} at launch or on the trigger."

    def _call(self, directory: Path, arguments: tuple[str, ...], silence: float) -> str:
        # Told where the repository is, git never takes one further up for it.
        place = [] if arguments[0] == "init" else ["--git-dir=.git", "--work-tree=."]
        argv = ["git", *place, *(word for setting in self._settings for word in ("-c", setting)), *arguments]
        state = self._run.node.state
        with tempfile.TemporaryFile(dir=state) as output, tempfile.TemporaryFile(dir=state) as errors:
            process = subprocess.Popen(
                [word.encode(errors="surrogateescape") for word in argv],
                cwd=directory,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                pass_fds=[self._lock],
                start_new_session=True,
            )
            self._await(process, (output.fileno(), errors.fileno()), silence)
            if process.returncode:
                errors.seek(max(errors.seek(0, os.SEEK_END) - 8192, 0))
                raise Failed(self._last_words(errors.read()) or f"exit code {process.returncode}")
            output.seek(0)
            return output.read().decode(errors="surrogateescape").rstrip("\n")

    def _await(self, process: subprocess.Popen[bytes], outputs: tuple[int, int], silence: float) -> None:
        written, since = 0, time.monotonic()
        while not self._run.cancelled and time.monotonic() - since < silence:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
                return
            size = sum(os.fstat(output).st_size for output in outputs)
            if size > written:
                written, since = size, time.monotonic()
        ending.end_script(self._run, SCRIPT)
        process.kill()
        process.wait()
        raise Cancelled if self._run.cancelled else Failed(f"no progress for {silence:.0f} s")

    def _last_words(self, errors: bytes) -> str:
        text = errors.decode(errors="replace")
        if self._token:
            text = text.replace(self._token, "***")
        lines = [line.strip() for line in text.splitlines() if not NOISE.search(line)]
        said = " ".join("".join(filter(str.isprintable, line)) for line in lines if line)
        return said if len(said) <= 2 * SAID_KEPT else f"{said[:SAID_KEPT]} ... {said[-SAID_KEPT:]}"


def uses_ssh(url: str) -> bool:
    return url.startswith("ssh://") or "://" not in url


def key_file(run: Run) -> Path:
    return run.directory / "git-key"


def _host(url: str) -> str:
    found = re.match(r"(?:\w+://)?(?:[^/@]*@)?(\[[^]]*\]|[^:/]*)", url)
    return found[1].strip("[]") if found else ""
