"""A launch of managed jobs that can be taken back at any moment, even while its order has no answer."""

import os
from typing import Any

from skyless.sdk import client, local_server, login
from skyless.sdk.jobs import finding
from skyless.sdk.results import RequestId, succeeded
from skyless.spec.errors import ApiServerConnectionError, AuthenticationError, ServerError, SkylessError
from skyless.spec.statuses import RequestStatus
from skyless.spec.wire.job_orders import LaunchJobs
from skyless.spec.wire.jobs import CancelJobs, JobIds
from skyless.spec.wire.views import RequestView

_OUT_OF_ORDER_SECONDS = 60  # by which a job may be older than one with a lower id


class RecallableLaunch:
    def __init__(self) -> None:
        self._key = os.urandom(16).hex()
        self._body: LaunchJobs | None = None
        self._answer: RequestView | None = None

    def send(self, body: LaunchJobs) -> RequestId[Any]:
        if not login.chosen().endpoint:
            local_server.share_credentials(client.local_home())
        self._body = body
        try:
            self._answer = self._order(body)
        except (ApiServerConnectionError, AuthenticationError, ServerError):
            raise  # one of the tries may have arrived
        except SkylessError:
            self._body = None  # refused outright
            raise
        return RequestId(self._answer.request_id)

    def recall(self) -> list[int]:
        """Cancels the jobs, and gives the ids of those that had not ended. Any thread may call it."""
        if (body := self._body) is None:
            return []
        # An order with no answer may have arrived, or may yet. Sending it again under its key settles which jobs it is.
        request = self._answer or self._order(body)
        if not request.status.is_terminal():  # a large sweep is made in batches, and this stops the rest
            request = client.call(RequestView, "POST", client.route("requests", request.request_id, "cancel"))
        if request.status == RequestStatus.SUCCEEDED:
            job_ids = JobIds.model_validate(request.result).job_ids
        else:
            job_ids = _made_so_far(request, body.num_jobs)
        if not job_ids:
            return []
        answer = client.call(RequestView, "POST", "jobs/cancel", CancelJobs(job_ids=job_ids))
        # A large cancellation goes on in batches too, with no more help from here.
        return JobIds.model_validate(succeeded(answer).result).job_ids if answer.status.is_terminal() else job_ids

    def _order(self, body: LaunchJobs) -> RequestView:
        return client.call(RequestView, "POST", "jobs/launch", body, key=self._key)


def _made_so_far(request: RequestView, num_jobs: int) -> list[int]:
    """A sweep's ids run in order of rank, and its first job is committed with its request, so they share a time."""
    others = set()
    for job in finding.listed():
        if job.submitted_at < request.created_at - _OUT_OF_ORDER_SECONDS:
            break
        if job.num_jobs == num_jobs and (first := job.job_id - job.rank) not in others:
            if finding.by_id(first).submitted_at == request.created_at:
                return list(range(first, job.job_id + 1))
            others.add(first)
    return []
