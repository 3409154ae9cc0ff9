"""What a node is told about its jobs, with SkyPilot's environment variables."""

import json
import math
from typing import Literal

from controlplane.clusters import containers, gang, hooks, logs
from controlplane.clusters.book import Book
from controlplane.clusters.keepers import KEPT_JOB
from controlplane.storage import bodies
from controlplane.store import blobs, vault
from controlplane.store.records import Cluster, Job, Phase
from skyless.spec.wire.node import Assignment, Standby

SHORTEST_GRACE_SECONDS = 5
ENV_BYTES_PER_ANSWER = 2 * 2**20  # a function may answer with 6 MB


def for_node(book: Book, node: int, shipped: dict[int, int]) -> list[Assignment]:
    """A job whose envs do not fit waits until earlier ones have started. Room only grows, so none is taken back."""
    listed, taken = [], 0
    for job in book.jobs(book.cluster.placed):
        if node in job.runs and not gang.reached(job.runs[node], "closed"):
            assignment = _assignment(book, job, node, shipped.get(job.number, 0))
            size = 0 if job.hook else bodies.weight({name: assignment.secrets[name] for name in assignment.env_names})
            if not (size and taken) or taken + size <= ENV_BYTES_PER_ANSWER:
                listed.append(assignment)
            taken += size
    return listed


def _assignment(book: Book, job: Job, node: int, shipped: int) -> Assignment:
    run, do = job.runs[node], gang.directive(job)
    to_prepare = do != "cancel" and not gang.reached(run, "prepared")
    to_run = do != "cancel" and not gang.reached(run, "running")
    sealed = job.sealed_secrets if to_run else None
    secrets: dict[str, str] = json.loads(vault.unseal(sealed, job.workspace)) if sealed else {}
    envs = bodies.envs(job.body_key, job.workspace) if to_run or job.hook else {}
    if job.hook:
        run_env = envs | _hook_env(book, job.hook, node)
    else:
        secrets = envs | secrets
        run_env = _run_env(book.cluster, job, node) if to_run and run.rank is not None else {}
    return Assignment(
        job=job.number,
        do=do,
        runs_here=run.rank is not None,
        gpus=run.gpus,
        body_url=blobs.download_url(job.body_key) if to_prepare else None,
        secrets=secrets,
        env_names=list(envs),
        setup_env=_setup_env(book.cluster, job, node) if to_prepare else {},
        run_env=run_env,
        registry_login=containers.login_for_node(book) if to_prepare else None,
        volumes=(book.attempt.volumes or []) if to_prepare else [],
        log_offset=shipped,
        log_url=blobs.upload_url(logs.chunk_key(job, node, shipped)),
        followed=job.followed_until > book.now,
        recoverable=job.managed,
        grace=_grace(book) if do == "cancel" and job.managed else None,
    )


def _grace(book: Book) -> float | None:
    """The rest of a gang gets as long to checkpoint as the node that is being taken."""
    cluster = book.cluster
    if cluster.notice_until is None or cluster.phase is not Phase.UP:
        return None
    return max(cluster.notice_until - book.now, SHORTEST_GRACE_SECONDS)


def standby(book: Book, node: int) -> list[Standby]:
    cluster = book.cluster
    moments: dict[Literal["notice", "self_stop"], str] = {"notice": "preemption"}
    if cluster.autostop:
        moments["self_stop"] = "down" if cluster.autostop.down else "stop"
    listed = []
    for when, event in moments.items():
        if (armed := cluster.hooks.get(event)) and armed.job and node in hooks.nodes_for(book, event):
            envs, url = bodies.envs(armed.body_key, cluster.workspace), blobs.download_url(armed.body_key)
            run_env = envs | _hook_env(book, event, node)
            listed.append(Standby(when=when, job=armed.job, body_url=url, run_env=run_env, env_names=list(envs)))
    return listed


def _hook_env(book: Book, event: str, node: int) -> dict[str, str]:
    cluster = book.cluster
    return _cluster_env(cluster) | {
        **(book.jobs([KEPT_JOB])[0].env if cluster.charge else {}),
        "SKYPILOT_HOOK_EVENT": event,
        "SKYPILOT_NODE_RANK": str(node),
        "SKYPILOT_NODE_IPS": "\n".join(cluster.addresses),
        "SKYPILOT_NUM_NODES": str(cluster.num_nodes),
        "SKYPILOT_USER": cluster.owner,
    }


def _setup_env(cluster: Cluster, job: Job, node: int) -> dict[str, str]:
    return _common_env(cluster, job) | {
        "SKYPILOT_SETUP_NODE_RANK": str(node),
        "SKYPILOT_SETUP_NODE_IPS": "\n".join(cluster.addresses),
        "SKYPILOT_SETUP_NUM_GPUS_PER_NODE": str(math.ceil(job.gpus or 0)),
    }


def _run_env(cluster: Cluster, job: Job, node: int) -> dict[str, str]:
    ranked = sorted(index for index, run in job.runs.items() if run.rank is not None)
    return _common_env(cluster, job) | {
        "SKYPILOT_NODE_RANK": str(job.runs[node].rank),
        "SKYPILOT_NODE_IPS": "\n".join(cluster.addresses[index] for index in ranked),
        "SKYPILOT_NUM_GPUS_PER_NODE": str(math.ceil(job.gpus or 0)),
        "SKYPILOT_INTERNAL_JOB_ID": str(job.number),
        **({"SKYPILOT_TASK_ID": job.task_id} if job.task_id else {}),
    }


def _common_env(cluster: Cluster, job: Job) -> dict[str, str]:
    return _cluster_env(cluster) | job.env | {"SKYPILOT_NUM_NODES": str(job.num_nodes), "SKYPILOT_USER": job.submitter}


def _cluster_env(cluster: Cluster) -> dict[str, str]:
    offer = cluster.offer
    assert offer is not None
    info = {"cluster_name": cluster.name, "cloud": cluster.cloud_title, "region": offer.region, "zone": offer.zone}
    return {"SKYPILOT_CLUSTER_INFO": json.dumps(info)}
