"""A trigger on the in-process stack, with a real repository and a fake forge."""

import json
import secrets

from controlplane.storage import bodies
from controlplane.store import blobs, queries
from controlplane.store.letters import Letter
from controlplane.store.records import Job as Run
from controlplane.store.triggers import Delivery, Trigger
from controlplane.store.work import Work
from tests.harness import until
from tests.jobs.managed import Job
from tests.payloads import SENDERS


class Hooks:
    """One test's triggers."""

    def __init__(self, jobs, forge):
        self.jobs, self.plane, self.forge, self.repo = jobs, jobs.plane, forge, forge.repo
        self.made = []

    def order(self, source="github", *, name=None, task=None, **fields):
        return {
            "name": name or f"t{secrets.token_hex(4)}",
            "source": source,
            "repo": f"https://git.invalid/{self.forge.project}.git",
            "job": {"tasks": [{"task": task or self.jobs.task()}]},
            "api_url": self.forge.api_url("gitlab" if source == "gitlab" else "github"),
            **({} if source in ("github", "gitlab") else {"forge": "github"}),
            **fields,
        }

    def post(self, order, *, key=None, **options):
        headers = {"Idempotency-Key": key or secrets.token_hex(8)}
        return self.plane.call("POST", "/triggers", order, headers=headers, **options)

    def create(self, source="github", *, statuses=False, token=None, **fields):
        order = self.order(source, **fields, **({"forge_token": self.forge.token} if statuses else {}))
        self.made.append(Hook(self, self.post(order, token=token)))
        return self.made[-1]

    def close(self):
        """Leave no status to be sent to the forge's port, which another test's server may get."""
        self.forge.down, self.forge.read_only = False, True
        for hook in self.made:
            if not hook.record().deleted_at:
                hook.delete()
            record = hook.at_rest()
            for number in record.running:
                hook.job(number)
        self.jobs.close()
        self.jobs.launched.clear()
        for hook in self.made:
            until(lambda hook=hook: not hook.at_rest().running)
            deliveries, _ = queries.under(Delivery, hook.record().pk, "delivery#", None)
            for key in {Letter.key(each.letter_id) for each in deliveries if each.letter_id}:
                until(lambda key=key: self._is_settled(Work().need(Letter, key)))

    def _is_settled(self, letter):
        if letter.machine is None and letter.due_at:
            self.plane.tick(max(letter.due_at - self.plane.now(), 0))
        return letter.due_at is None


class Hook:
    def __init__(self, hooks, made):
        self._hooks, self.plane, self.made = hooks, hooks.plane, made
        self.name, self.secret, self.sender = made["name"], made["secret"], SENDERS.get(made["source"])
        self._numbers = {}

    def send(self, delivery, status=200, http=None):
        url = f"{self.plane.url}/v1/webhooks/{self.made['id']}"
        answer = (http or self.plane.http).post(url, data=delivery[1], headers=delivery[0], timeout=60)
        assert answer.status_code == status, answer.text
        return answer.json()

    def push(self, **facts):
        return self.send(self.sender.push(self.secret, **facts))["delivery"]

    def pull_request(self, *action, **facts):
        return self.send(self.sender.pull_request(self.secret, *action, **facts))["delivery"]

    def rerun(self, number, **options):
        headers = {"Idempotency-Key": options.pop("key", secrets.token_hex(8))}
        return self.plane.call("POST", f"/triggers/{self.name}/deliveries/{number}/rerun", headers=headers, **options)

    def delete(self, **options):
        return self.plane.call("POST", f"/triggers/{self.name}/delete", **options)

    def record(self):
        return Work().need(Trigger, Trigger.key(self.made["id"]))

    def at_rest(self):
        return until(lambda: (record := self.record()).machine is None and record, every=0.02)

    def tick(self, after):
        self.at_rest()
        self.plane.tick(after)

    def deliveries(self):
        return {each["id"]: each for each in self.plane.call("GET", f"/triggers/{self.name}/deliveries")["items"]}

    def statuses(self):
        self.at_rest()
        return [each["status"] for each in reversed(self.deliveries().values())]

    def reaches(self, number, status):
        return until(lambda: (found := self.deliveries()[number])["status"] == status and found, every=0.02)

    def job(self, number):
        if number not in self._numbers:
            key = Delivery.key(self.made["id"], number)
            number_of_job = until(lambda: (found := Work().get(Delivery, key)) and found.job_id, every=0.02)
            self._numbers[number] = Job(self._hooks.jobs, number_of_job)
            self._hooks.jobs.launched.append(self._numbers[number])
        return self._numbers[number]


def body_of(job):
    """What the job's nodes are to fetch and run."""
    run = Work().need(Run, Run.key(job.booting().id, 1))
    return json.loads(blobs.get(run.body_key, 2**20)) | {"envs": bodies.envs(run.body_key, run.workspace)}


def secrets_in(assignment):
    return {name: value for name, value in assignment["secrets"].items() if name not in assignment["env_names"]}
