"""How a machine that is not ours gets its agent: a pod, an SSH host or a node of a Slurm allocation.

`directory` is the same in every call, and belongs to one attempt alone: `removal_command` removes it whole, with any
file that the provider has put there. It may start with `~`, and may be shared between nodes, each of which keeps to
`directory/INDEX`. The `guest_*.py` programs are read as source, and the rest of the work is in `agent/guest/`.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from controlplane.agent import processes
from controlplane.agent.container import engine
from controlplane.providers import protocol
from controlplane.providers.bootstrap import PATIENCE, guest_tunnel

VARIABLE = "SKYLESS_BOOT"

_SSHD = (
    "import glob,os,sys;found=glob.glob(glob.escape(os.path.expanduser(sys.argv[1]))+'/*/code');"
    "found or sys.exit('skyless: this node has no agent yet');sys.path.insert(0,found[0]);"
    "from skyless_agent.guest.sshd import main;sys.exit(main(os.path.dirname(found[0])))"
)


def script() -> str:
    """A program for Python 3.8 that fetches the agent and stays in the foreground as its supervisor.

    It reads `settings` from the file named by its first argument, or else from the variable SKYLESS_BOOT, and logs to
    standard error. SIGTERM is a preemption notice. It exits with 0 once the node has stopped, or if the node has a
    supervisor already, and with 1 if it can get no agent.
    """
    return _source("guest_boot.py")


def settings(
    attempt: protocol.Attempt,
    *,
    directory: str,
    index: int | str,
    gpus: Sequence[str] | None,
    home: str | None = None,
    commands: Sequence[str] = (),
    notice_seconds: float = 30,
    ssh: bool = False,
) -> str:
    """JSON for `script`. It holds the enrolment code, so keep it from wherever others can read it.

    `index` is the node's, or the name of a variable that holds it. `gpus` are device ids; None takes those in
    CUDA_VISIBLE_DEVICES, or else as many as the offer has, from 0. With no `home`, jobs get a fresh one under
    `directory` and the machine is left as it is. A `home`, which may be `~`, says that the system is the node's own, as
    a pod's is: its Python is the jobs', and /etc/hosts may be written. `ssh` prepares for `sshd_command`.
    """
    boot = attempt.boot
    return json.dumps(
        {
            "attempt": attempt.id,
            "code": boot.enrolment_code,
            "commands": list(commands),
            "directory": _checked(directory),
            "endpoint": boot.endpoint.rstrip("/"),
            "gpu_count": math.ceil(attempt.offer.accelerator_count or 0),
            "gpus": None if gpus is None else [str(device) for device in gpus],
            "home": home,
            "idle_limit": boot.idle_limit and boot.idle_limit.model_dump(),
            "index": index,
            "notice_seconds": notice_seconds,
            "patience": PATIENCE,
            "ssh": ssh,
        }
    )


def tunnel_command(directory: str, python: str = "python3") -> list[str]:
    """What `Tunnels.open_tunnel` runs on the node, as the user who runs `script`, before or after that has started.

    It needs no terminal and must have none. Standard error must not be mixed into its output once it has started.
    It creates no directory, so it leaves nothing if it runs after `removal_command`.
    """
    return [python, "-I", "-S", "-c", guest_tunnel.LOADER, _checked(directory)]


def removal_command(directory: str, python: str = "python3") -> list[str]:
    """Ends the processes that `directory`'s nodes have on this machine, and removes it and their links elsewhere.

    Idempotent. It exits with 0 once nothing is left, and otherwise says what is. It may take half a minute.
    """
    helpers = [Path(path).read_text() for path in (processes.__file__, engine.__file__)]
    return [python, "-I", "-S", "-c", _source("guest_removal.py"), _checked(directory), *helpers]


def sshd_command(directory: str, python: str = "python3") -> list[str]:
    """Serves one SSH connection on standard input and output, in a pod whose settings say `ssh`.

    Log in as the user who runs `script`. If it cannot serve, it says why on standard error and exits with 1.
    """
    return [python, "-I", "-S", "-c", _SSHD, _checked(directory)]


def _checked(directory: str) -> str:
    path = PurePosixPath(directory)
    names = path.parts[1:] if directory.startswith(("/", "~")) else path.parts
    if not names or ".." in names:
        raise ValueError(f"{directory!r} cannot be a node's directory, which is removed with the node.")
    return directory


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text()
