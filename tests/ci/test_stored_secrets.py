import secrets

from controlplane.store import blobs
from tests.ci.hooked import secrets_in


def store(hooks, name, value):
    hooks.plane.call("POST", f"/secrets/{name}/set", {"value": value})


def test_a_stored_task_gets_the_value_of_the_day_and_a_fork_gets_none(hooks):
    name = f"KEY_{secrets.token_hex(4)}"
    task = hooks.jobs.task(managed_secrets=[{"name": name}], envs={"A": "env-31e0aa"})
    assert "No secret is stored" in hooks.post(hooks.order(task=task), status=400)["message"]
    store(hooks, name, "old")
    hook = hooks.create(task=task, events=["push", "pull_request"], allow_forks=True)
    assert b"env-31e0aa" not in blobs.get(hook.record().recipe_key, 2**20)
    store(hooks, name, "rotated")
    commit = hooks.repo.commit({"a": "1"})
    assert secrets_in(hook.job(hook.push(after=commit)).boot().told()) == {name: "rotated"}
    assert secrets_in(hook.job(hook.pull_request(after=commit, fork=True)).boot().told()) == {}


def test_the_task_in_a_commit_gets_only_the_stored_secrets_that_the_trigger_gives(hooks):
    lent, kept = (f"KEY_{secrets.token_hex(4)}" for _ in range(2))
    fields = {"job": None, "task_in_commit": "t.yaml", "settings": {"allowed_clouds": [hooks.jobs.name]}}
    assert "No secret is stored" in hooks.post(hooks.order(**fields, stored_secrets=[lent]), status=400)["message"]
    for name in (lent, kept, f"workspace.{lent}"):
        store(hooks, name, "old")
    store(hooks, "GIT_TOKEN", hooks.forge.token)  # by which the file is read
    hook = hooks.create(**fields, stored_secrets=[lent, "GIT_TOKEN"])
    store(hooks, lent, "rotated")

    def push(branch, text):
        return hook.push(after=hooks.repo.commit({"t.yaml": f"run: make\n{text}"}), branch=branch)

    assert "--stored-secret" in hook.reaches(push("a", f"secrets: [secrets:{kept}]"), "FAILED")["reason"]
    assert "no value for" in hook.reaches(push("b", f"secrets: {{{kept}: }}"), "FAILED")["reason"]
    job = hook.job(push("c", f"managed_secrets: [workspace.{lent}]"))
    assert secrets_in(job.boot().told()) == {lent: "rotated", "GIT_TOKEN": hooks.forge.token}
