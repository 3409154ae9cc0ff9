"""The real stack, served from a thread of the test process, with a cloud and node agents that a test scripts.

Everything between the HTTP API and the provider is real: routes, table, state machines and handlers. Being in one
process lets a test inject a provider's faults, hold a call in mid-air, and move the clock.
"""

import asyncio
import secrets
import threading
import time
from collections import defaultdict

import requests

from controlplane.clusters import schedule
from controlplane.hosting.local import boot
from controlplane.providers.protocol import Check, Node, NodeState, Offer, Owned, Unsuitable
from controlplane.store import executions, stack
from controlplane.store.records import Attempt, Cluster, Request
from controlplane.store.work import Work
from skyless.spec.local_home import LocalHome
from tests.harness import until


class Cloud:
    """Two zones in `east` and a dearer one in `west`. It keeps its own inventory, as a cloud does."""

    title, last_resort, uses_catalog, call_timeout, listing_delay = "Fake", False, False, 120, 0

    def __init__(self, name):
        self.name = name
        self.machines = {}  # attempt id -> the state of each node
        self.attempts = {}
        self.calls = []
        self.before = defaultdict(list)  # by method: what to do, or raise, on its next calls
        self.after = defaultdict(list)  # likewise, once the call has taken effect
        self.hidden = False  # new machines are not listed yet
        self.ssh = None  # how every node is reached, if it can be
        self.strays = []
        self.addresses_differ = False  # between attempts

    def _call(self, method, attempt, effect):
        self.calls.append((method, attempt.offer.zone))
        self.attempts[attempt.id] = attempt
        self._script(self.before[method])
        result = effect()
        self._script(self.after[method])
        return result

    @staticmethod
    def _script(steps):
        step = steps.pop(0) if steps else None
        if isinstance(step, Exception):
            raise step
        if step:
            step()

    def check(self, deployment):
        return Check(True, "made up")

    def offers(self, ask):
        want = ask.want
        if want.accelerator == "K80":
            raise Unsuitable("it has no K80")
        shape = {"cpus": 1, "memory": 4, "accelerator": want.accelerator, "accelerator_count": want.accelerator_count}
        places = [("west", "west-a", 3.0), ("east", "east-a", 1.0), ("east", "east-b", 2.0)]
        places = [place for place in places if want.region in (None, place[0])]
        return [Offer(cloud=self.name, region=r, zone=z, price=price, **shape) for r, z, price in places]

    def launch(self, attempt):
        nodes = [NodeState.RUNNING] * attempt.num_nodes
        self._call("launch", attempt, lambda: self.machines.setdefault(attempt.id, nodes))

    def observe(self, attempt):
        def listing():
            states = [] if self.hidden else self.machines.get(attempt.id, [])
            first = list(self.attempts).index(attempt.id) * 10 if self.addresses_differ else 0
            return [
                Node(index, state, f"192.0.2.{first + index}", self.ssh) for index, state in enumerate(states) if state
            ]

        return self._call("observe", attempt, listing)

    def terminate(self, attempt):
        self._call("terminate", attempt, lambda: self.hidden or self.machines.pop(attempt.id, None))

    def _switch(self, method, attempt, state):
        def effect():
            self.machines[attempt.id] = [old and state for old in self.machines.get(attempt.id, [])]

        self._call(method, attempt, effect)

    def stop(self, attempt):
        self._switch("stop", attempt, NodeState.STOPPED)

    def start(self, attempt):
        self._switch("start", attempt, NodeState.RUNNING)

    def resize(self, attempt):
        self._call(
            "resize", attempt, lambda: self.machines.update({attempt.id: [NodeState.RUNNING] * attempt.num_nodes})
        )

    def open_ports(self, attempt):
        self._call("open_ports", attempt, lambda: None)

    def inventory(self, deployment):
        return [Owned(attempt_id, f"machine-{attempt_id}") for attempt_id in [*self.machines, *self.strays]]

    def zones_called(self, method):
        return [zone for called, zone in self.calls if called == method]


class Hold:
    """A step for `Cloud.before` or `Cloud.after` that keeps the call waiting until it is let go."""

    def __init__(self):
        self.reached, self._let_go = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        self._let_go.wait(60)

    def let_go(self):
        self._let_go.set()


class Agent:
    """Speaks the node protocol, and says only what the test tells it to."""

    def __init__(self, plane, attempt, index):
        self.plane, self.sequence, self.secret = plane, 0, secrets.token_hex(16)
        self.code, self.token = attempt.boot.enrolment_code, f"node.{attempt.id}.{index}.{self.secret}"
        self.enrolment = {"protocol": 1, "attempt": attempt.id, "index": index, "secret": self.secret}

    def enrol(self, status=200):
        self.plane.call("POST", "/agent/enrol", self.enrolment, token=self.code, status=status)
        return self

    def sync(self, *runs, status=200, **more):
        self.sequence += 1
        body = {"protocol": 1, "sequence": self.sequence, "runs": [{"shipped": 0, **run} for run in runs], **more}
        self.answer = self.plane.call("POST", "/agent/sync", body, token=self.token, status=status)
        return {assignment["job"]: assignment for assignment in self.answer.get("assignments", [])}

    def finish(self, *jobs, outcome="succeeded"):
        return self.sync(*({"job": job, "state": "closed", "outcome": outcome, "log_length": 0} for job in jobs))


class Plane:
    def __init__(self, root):
        self.home, self.skew = LocalHome(root), 0
        self._served = threading.Event()
        threading.Thread(target=self._serve, daemon=True).start()
        self.url = until(self.home.server).endpoint
        self.token = self.home.token_file.read_text().strip()
        self.http = requests.Session()
        self.http.trust_env = False

    def close(self):
        (self.home.root / "data/identity.json").unlink()
        self._served.wait()

    def _serve(self):
        loop = asyncio.new_event_loop()
        try:
            loop.run_until_complete(boot.serve(self.home))
        finally:
            self._served.set()
        loop.run_forever()  # or Python, on its way out, would wait minutes for a step whose call has no answer

    def now(self):
        return time.time() + self.skew

    def tick(self, after=0):
        """Move the clock on, and run the schedule."""
        self.skew += after
        schedule.tick()

    def call(self, method, path, body=None, *, token=None, status=200, headers=None):
        headers = {"Authorization": f"Bearer {token or self.token}", **(headers or {})}
        answer = self.http.request(method, f"{self.url}/v1{path}", json=body, headers=headers, timeout=60)
        assert answer.status_code == status, answer.text
        return answer.json()

    def order(self, verb, name, *, key=None, token=None, status=200, **body):
        headers = {"Idempotency-Key": key or secrets.token_hex(8)}
        return self.call(
            "POST", f"/{verb}", {"cluster_name": name, **body}, token=token, status=status, headers=headers
        )

    def request(self, request):
        return self.call("GET", f"/requests/{request['request_id']}")

    def wait(self, request, status="SUCCEEDED"):
        request = until(lambda: (found := self.request(request))["finished_at"] and found, every=0.02)
        assert request["status"] == status, request
        return request

    def clusters(self):
        return {cluster["name"]: cluster for cluster in self.call("GET", "/clusters")["items"]}

    def jobs(self, name):
        return {job["job_id"]: job for job in self.call("GET", f"/clusters/{name}/jobs")["items"]}

    def record(self, name):
        return self.record_by_id(self.clusters()[name]["cluster_hash"])

    def record_by_id(self, cluster_id):
        return Work().need(Cluster, Cluster.key(cluster_id))

    def attempt(self, attempt_id):
        return Work().need(Attempt, Attempt.key(attempt_id))

    def executions(self, record_id):
        client = stack.client("stepfunctions")
        machines = [machine["stateMachineArn"] for machine in client.list_state_machines()["stateMachines"]]
        pages = [client.list_executions(stateMachineArn=machine, maxResults=1000) for machine in machines]
        return [found for page in pages for found in page["executions"] if found["name"].startswith(record_id)]

    def lose_executions(self, record_id):
        for execution in self.executions(record_id):
            if execution["status"] == "RUNNING":
                stack.client("stepfunctions").stop_execution(executionArn=execution["executionArn"])


class Rig:
    """One test's cluster, on a cloud of its own."""

    def __init__(self, plane, cloud):
        self.plane, self.cloud, self.name = plane, cloud, cloud.name
        self.agents = []

    def close(self):
        """Leave no execution running, and nothing for the schedule to look at in later tests."""
        self.cloud.before.clear()
        self.cloud.after.clear()
        self.cloud.hidden = False
        self.plane.skew += self.cloud.call_timeout + self.cloud.listing_delay
        down = self.order("down")

        def gone():
            if down["status"] != "FAILED" and (token := self.plane.record_by_id(cluster_id).token):
                executions.resume(token)  # as its timeout would
            return self.plane.request(down)["finished_at"]

        cluster_id = Work().need(Request, Request.key(down["request_id"])).cluster_id
        until(gone)

    def task(self, run="true", resources=None, **fields):
        return {"run": run, "resources": [{"cloud": self.cloud.name, **(resources or {})}], **fields}

    def order(self, verb, **body):
        return self.plane.order(verb, self.name, **body)

    def launch(self, task=None, **body):
        return self.order("launch", task=task or self.task(run=None), **body)

    def exec(self, **task):
        return self.plane.wait(self.order("exec", task=self.task(**task)))["result"]["job_id"]

    def booting(self):
        """Wait until `provision` is parked for the agents, and return the attempt as the cloud saw it."""
        record = until(lambda: (found := self.record()).token and found.machine == "provision" and found)
        return self.cloud.attempts[record.attempt_id]

    def boot(self):
        attempt = self.booting()
        self.agents = [Agent(self.plane, attempt, index).enrol() for index in range(attempt.num_nodes)]
        for agent in self.agents:
            agent.sync()
        return self.agents

    def up(self, task=None, **body):
        request = self.launch(task, **body)
        self.boot()
        self.plane.wait(request)
        return self.agents

    def record(self):
        return self.plane.record(self.name)

    def view(self):
        return self.plane.clusters().get(self.name)

    def status(self):
        return (self.view() or {}).get("status")

    def jobs(self):
        return {number: job["status"] for number, job in self.plane.jobs(self.name).items()}
