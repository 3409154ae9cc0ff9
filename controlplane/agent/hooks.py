"""A run whose body is a list of hooks. Each runs once, in turn, however the one before it ended."""

from __future__ import annotations

from typing import Any

from . import ending, script, shell
from .run import Run
from .script import Verdict


def perform(run: Run, body: dict[str, Any]) -> Verdict:
    for index, hook in enumerate(body["hooks"]):
        name = f"hook {index + 1}"
        is_new = index == len(run.record.hook_failures)
        if is_new:
            run.update(hook_failures=[*run.record.hook_failures, _failure(run, name, hook, body["envs"])])
        failure = run.record.hook_failures[index]
        if failure:
            ending.end_script(run, name)
            if is_new:
                run.tell(failure)
    failures = "; ".join(filter(None, run.record.hook_failures))
    return Verdict("failed", None, failures) if failures else Verdict("succeeded", 0)


def _failure(run: Run, name: str, hook: dict[str, Any], envs: dict[str, str]) -> str | None:
    """Runs the hook, and says what went wrong, if anything did."""

    def command(orders: dict[str, Any]) -> shell.Command:
        body = {"setup": None, "run": hook["run"], "envs": envs}
        run_env = {**run.own_envs, **(run.assignment or {}).get("run_env", {}), **orders.get("run_env", {})}
        if not run_env.keys() >= set(orders.get("env_names", ())):
            raise shell.Unrunnable(f"{name} was not run: the agent restarted, and could not ask for the envs again")
        everything = list(range(len(run.node.gpus)))
        return shell.command(run, "run", body, {"run_env": run_env, "gpus": everything}, name)

    try:
        return script.execute(run, name, command, hook["timeout"]).detail
    except script.Overdue:
        return f"{name} was ended at its timeout of {hook['timeout']} s"
    except shell.Unrunnable as error:
        return str(error)
