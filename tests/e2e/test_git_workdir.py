"""A private git repository as the workdir, through the real CLI, control plane and agents."""

import json
import subprocess

from tests.beds.git import GitServer, Repo

TOKEN = "the-t0ken-of-the-test"


def test_a_gang_runs_the_pinned_commit_and_later_jobs_change_the_workdir(home):
    repo = Repo(home.root / "served/code.git")
    first = repo.commit({"v": "one\n", "conf/a": "tracked\n"})
    repo.tag("v2", repo.commit({"v": "two\n"}, branch="next"))
    home.write("a", "mounted\n")
    home.write("uploaded/v", "uploaded\n")
    with GitServer(home.root / "served", TOKEN) as server:
        url, env = server.url("code.git"), {"GIT_TOKEN": TOKEN}
        task = home.task(
            workdir={"url": url},
            num_nodes=2,
            file_mounts={"conf/a": "a"},
            setup="cp v made",
            run="echo $GIT_URL $GIT_BRANCH $(cat made conf/a)",
        )
        assert home.launch("dev", task, "--infra", "local", env=env).stdout.count(f"{url} main one mounted") == 2
        moved = home.run("exec", "dev", "--git-url", url, "--git-ref", "v2", "echo $GIT_TAG $(cat v made)", env=env)
        assert "v2 two one" in moved.stdout
    assert "uploaded" in home.run("exec", "dev", "--workdir", "uploaded", "test ! -e .git && cat v").stdout
    assert {job["id"]: job["git_commit"] for job in home.json("queue", "dev")}[1] == first

    stored = [path.read_bytes() for path in home.path.rglob("*") if not path.is_symlink() and path.is_file()]
    assert not any(TOKEN.encode() in data for data in stored)

    # An agent that predates checkouts runs the body's own `setup`.
    bodies = [json.loads(data) for data in stored if data.startswith(b'{"format":1,"setup"') and url.encode() in data]
    [setup] = {body["setup"] for body in bodies}
    older = subprocess.run(["bash", "-c", setup], capture_output=True, text=True)
    assert (older.returncode, "too old for a git workdir" in older.stderr) == (1, True)
