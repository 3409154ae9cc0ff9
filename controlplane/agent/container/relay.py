"""Stands in for a script on the machine, while the script runs in the container.

The variables go in on standard input, so that neither a process list nor Docker sees them. The exit code comes back in
the output, after a token, because `docker exec` is kept open for the script's background processes: were it to end with
the script, they would get SIGPIPE.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time

PREFIX = "_S_"  # before the name of each variable that is for the script
SETTLING = 0.5  # seconds for Docker to notice that a container has stopped

# $1 is the token. The wrapper outlives any signal that a script's `kill 0` or the agent sends.
WRAPPER = r"""
trap : HUP INT QUIT TERM USR1 USR2
{
    trap : HUP INT QUIT TERM USR1 USR2
    sh -c '__skyless_pid=$$; eval "$(cat)"' 2>&1
    printf '\377%s%3d' "$1" $?
} 2>/dev/null | (trap '' HUP INT QUIT TERM USR1 USR2; exec cat)
"""


def main(argument: str) -> None:
    orders, token = json.loads(argument), os.urandom(16).hex()
    signal.signal(signal.SIGTERM, lambda *_: None)
    prefix = PREFIX.encode()
    passed = {name[len(prefix) :]: value for name, value in os.environb.items() if name.startswith(prefix)}
    client = subprocess.Popen(
        [*orders["exec"], "-c", WRAPPER, "sh", token],
        env={name: value for name, value in os.environb.items() if not name.startswith(prefix)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd="/",
    )
    assert client.stdin is not None
    assert client.stdout is not None
    exports = b"".join(
        b"command export %b='%b'\n" % (name, text.replace(b"'", b"'\\''")) for name, text in passed.items()
    )
    with contextlib.suppress(BrokenPipeError), client.stdin:  # in braces, so that a part of it does nothing
        client.stdin.write(
            b"{%b%b%b} </dev/null\n" % (os.fsencode(orders["before"]), exports, os.fsencode(orders["after"]))
        )
    output = client.stdout.fileno()
    code, rest = _copy_until(output, b"\xff" + token.encode())
    if code is None:
        code = client.wait()
        time.sleep(SETTLING)
        if subprocess.run(orders["ask"], capture_output=True, cwd="/").stdout.strip() != b"true":
            _lose(orders["log"])
        os._exit(128 - code if code < 0 else code or 1)
    if os.fork():
        os._exit(code)
    _write(rest)
    for data in iter(lambda: os.read(output, 1 << 16), b""):
        _write(data)


def _copy_until(output: int, token: bytes) -> tuple[int | None, bytes]:
    """The exit code after the token, if it came, and what followed it."""
    held = b""
    for data in iter(lambda: os.read(output, 1 << 16), b""):
        held += data
        at = held.find(token)
        if at < 0:
            at = held.rfind(token[:1], -len(token))
            at = at if at >= 0 and token.startswith(held[at:]) else len(held)
        _write(held[:at])
        held = held[at:]
        if len(held) >= len(token) + 3:
            return int(held[len(token) : len(token) + 3]), held[len(token) + 3 :]
    _write(held)
    return None, b""


def _write(data: bytes) -> None:
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(1, data) :]


def _lose(log: str) -> None:
    """The script has no outcome, as when its machine restarts. A runner that writes no status says just that."""
    with contextlib.suppress(OSError), open(log, "ab") as file:
        file.write(b"The container stopped while the script was running.\n")
    if os.getppid() == os.getsid(0):
        os.kill(os.getppid(), signal.SIGKILL)
