"""A pytest plugin. A test that uses the `plane` fixture fails if a function did what AWS would have refused.

The emulator checks no permission and few limits. So every call and presigned URL is put down to the function that is
running, through any thread pool, and held against that function's role as deployed, and against `limits`.
"""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from importlib import import_module

import pytest

from tests.infra import limits, permissions

WORKER = "controlplane.functions.worker.handle"
# Tests run these directly, in place of the schedules that would invoke the handlers.
STAND_INS = {
    "controlplane.clusters.schedule.tick": "app.tick",
    "controlplane.clusters.sweep.sweep": "controlplane.functions.sweep.handle",
    "controlplane.catalog.shelf.refresh_all": "controlplane.functions.catalog.refresh",
}

_running = ContextVar("handler", default=None)


class Audit:
    def __init__(self):
        self.needs = defaultdict(set)  # by handler, for the whole session
        self._faults, self._executions, self._roles = [], set(), {}

    def read_roles(self, client):
        for function in client("lambda").list_functions()["Functions"]:
            role = {"RoleName": function["Role"].rpartition("/")[2]}
            names = client("iam").list_role_policies(**role)["PolicyNames"]
            documents = [client("iam").get_role_policy(**role, PolicyName=name)["PolicyDocument"] for name in names]
            statements = [statement for document in documents for statement in document["Statement"] if statement]
            self._roles[function["Handler"]] = function["FunctionName"], statements

    def take_faults(self):
        """What has gone wrong since this was last called."""
        from controlplane.store import stack

        for arn in list(self._executions):
            client = stack.client("stepfunctions")
            if client.describe_execution(executionArn=arn)["status"] != "RUNNING":
                self._executions.discard(arn)
            [last] = client.get_execution_history(executionArn=arn, reverseOrder=True, maxResults=1)["events"][:1]
            self._faults += limits.of_history(last["id"])
        faults, self._faults = self._faults, []
        return sorted(set(faults))

    def install(self, patch):
        from botocore.auth import SigV4QueryAuth
        from botocore.client import BaseClient

        from controlplane.hosting.local import functions

        patch.setattr(BaseClient, "_make_api_call", self._calling(BaseClient._make_api_call))
        patch.setattr(SigV4QueryAuth, "add_auth", self._presigning(SigV4QueryAuth.add_auth))
        patch.setattr(functions, "invoke", self._invoking(functions.invoke))
        submit = ThreadPoolExecutor.submit
        patch.setattr(
            ThreadPoolExecutor, "submit", lambda pool, job, /, *a, **k: submit(pool, _as(_running.get(), job), *a, **k)
        )
        for path, handler in STAND_INS.items():
            module, _, name = path.rpartition(".")
            patch.setattr(path, _as(handler, getattr(import_module(module), name)))

    def _require(self, *needs):
        handler = _running.get()
        name, statements = self._roles[handler]
        self.needs[handler].update(needs)
        refused = [need for need in needs if not permissions.allows(statements, need)]
        self._faults += [f"{name} may not do {need.action} on {need.resource or 'anything'}" for need in refused]

    def _calling(self, call):
        def audited(client, operation, parameters):
            # Users' buckets are called with other credentials than the function's, or through a role that trusts it.
            if _running.get() is None or "skyless-buckets" in (client.meta.config.user_agent_extra or ""):
                return call(client, operation, parameters)
            service = client.meta.service_model.service_name
            self._require(*permissions.of_call(service, operation, parameters, client.meta.region_name))
            self._faults += limits.of_call(operation, parameters)
            try:
                answer = call(client, operation, parameters)
            except client.exceptions.ClientError as error:
                if service == "s3" and error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                    self._require(permissions.of_missing_object(parameters["Bucket"]))
                raise
            if operation == "StartExecution":
                self._executions.add(answer["executionArn"])
            return answer

        return audited

    def _presigning(self, sign):
        def audited(signer, request):
            if _running.get() is not None:
                self._require(permissions.of_presigned_url(signer._service_name, request.method, request.url))
            return sign(signer, request)

        return audited

    def _invoking(self, invoke):
        def audited(handler, event):
            self._faults += limits.of_payload(event, in_state_machine=handler == WORKER)
            result = _as(handler, invoke)(handler, event)
            self._faults += limits.of_payload(result, in_state_machine=handler == WORKER)
            return result

        return audited


def _as(handler, job):
    def run(*args, **kwargs):
        before = _running.set(handler)
        try:
            return job(*args, **kwargs)
        finally:
            _running.reset(before)

    return run


@pytest.fixture(scope="session")
def audit(plane):
    from controlplane.store import stack

    audit = Audit()
    audit.read_roles(stack.client)
    with pytest.MonkeyPatch.context() as patch:
        audit.install(patch)
        yield audit


@pytest.fixture(autouse=True)
def _audited(request):
    audit = request.getfixturevalue("audit") if "plane" in request.fixturenames else None
    yield
    if faults := audit and audit.take_faults():
        pytest.fail("\n  ".join(["AWS would have refused this. See infra/stack.yaml.", *faults]), pytrace=False)
