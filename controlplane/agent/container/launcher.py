"""The command that has a script run in the container. What the runner starts is the relay."""

from __future__ import annotations

import json
import os
import shlex
import sys
from pathlib import Path

from .. import hosts, shell
from ..machine.conda import HOOK
from ..run import Run
from . import keeping, layout, relay

# An image has chosen its environment, so `conda activate` is only made to work.
CONDA = f"""
__skyless=$(command -v conda)
for __skyless in "${{__skyless%/*/conda}}" /opt/conda; do
    if [ -n "$__skyless" ] && [ -r "$__skyless/{HOOK}" ]; then . "$__skyless/{HOOK}"; break; fi
done
unset __skyless
"""
# It runs once the job's variables are set. `tree.bar` relies on the order of its first two lines.
START = """
[ ! -e {stop} ] || exit 143
echo "$__skyless_pid" >{pid}
cd {workdir} || exit
[ -x /bin/bash ] && __skyless=/bin/bash || __skyless=$(command -v bash) || exec sh {script}
exec "$__skyless" --norc -c '. "${{0%/*}}/prologue.sh"; . "$0"' {script} {kept}
"""
DEFAULTS = """
export HOME={home} PATH="$PATH":{home}/.local/bin:{shims} USER="$(id -un 2>/dev/null)" CUDA_DEVICE_ORDER=PCI_BUS_ID
export LANG="${{LANG-C.UTF-8}}" PIP_BREAK_SYSTEM_PACKAGES="${{PIP_BREAK_SYSTEM_PACKAGES-1}}" PIP_ROOT_USER_ACTION=ignore
"""
BOOTSTRAP = "import sys; sys.path.insert(0, sys.argv[1]); __import__(sys.argv[2], fromlist=['main']).main(sys.argv[3])"


def file(run: Run, name: str, suffix: str) -> Path:
    return layout.scripts(run.node) / str(run.job) / f"{name}.{suffix}"


def command(run: Run, name: str, text: str, own: dict[str, str]) -> shell.Command:
    """`own` are the job's variables. They are renamed for the relay, so that none of them acts on the machine."""
    node = run.node
    container = keeping.ensure(run, own)
    if "SKYLESS_GROUP_HOSTS" in own:
        own = {**own, "SKYLESS_GROUP_HOSTS": layout.GROUP_HOSTS}
        hosts.prepare_for_container(node)
    script, pid = file(run, name, "sh"), file(run, name, "pid")
    script.parent.mkdir(exist_ok=True)
    script.parent.chmod(0o755)  # for a `--user` of the task's own. The node's state is private
    texts = {script: text, pid: "", script.with_name("bashrc.sh"): shell.BASHRC}
    for path, content in {**texts, script.with_name("prologue.sh"): CONDA + shell.PROLOGUE}.items():
        path.write_bytes(shell.encode(content))
        path.chmod(0o666 if path == pid else 0o644)

    def inside(path: Path) -> str:
        return shlex.quote(f"{layout.SCRIPTS}/{run.job}/{path.name}")

    kept = [key for key in own if key.isascii() and key.isidentifier()]
    proxies = {key: value for key, value in node.env.items() if key.lower().endswith("_proxy") and key.isidentifier()}
    markers = [f"--env={key}={value}" for key, value in run.markers(name).items()]
    orders = {
        "exec": [*container.docker.command, *container.exec_words(*markers)],
        "ask": [*container.docker.command, "inspect", "--format={{.State.Running}}", container.record["name"]],
        "log": str(run.log),
        "before": DEFAULTS.format(home=shlex.quote(container.record["home_inside"]), shims=layout.SHIMS),
        "after": START.format(
            stop=inside(file(run, name, "stop")),
            pid=inside(pid),
            workdir=shlex.quote(container.record["workdir"]),
            script=inside(script),
            kept=" ".join(kept),
        ),
    }
    passed = {relay.PREFIX + key: value for key, value in {**proxies, **{key: own[key] for key in kept}}.items()}
    env = {**container.docker.env, **run.markers(name), **passed}
    root = Path(os.path.abspath(__file__)).parents[__name__.count(".")]
    argv = [sys.executable, "-I", "-S", "-c", BOOTSTRAP, str(root), relay.__name__, json.dumps(orders)]
    encoded = {shell.encode(key): shell.encode(value) for key, value in env.items()}
    return shell.Command([os.fsencode(word) for word in argv], encoded, None)
