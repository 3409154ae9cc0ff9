"""The steps of the `request` machine: work that may wait for a cloud, and launches whose turn has come."""

from collections.abc import Callable, Mapping

from pydantic import BaseModel

from controlplane.catalog import listing
from controlplane.clusters import health, launching, offers, refusals, requests, stock, views
from controlplane.clusters.book import Book
from controlplane.clusters.launching import Admission
from controlplane.clusters.steps import DONE, Execution, Outcome
from controlplane.clusters.volumes import mounts
from controlplane.providers import registry
from controlplane.store.records import Phase, Request
from controlplane.store.work import Work, atomically
from skyless.spec.errors import ServerError, SkylessError
from skyless.spec.wire.catalog import LoadCatalog, Loaded
from skyless.spec.wire.orders import Check
from skyless.spec.wire.stock import AskStock
from skyless.spec.wire.views import Checked, InfraView, Planned

Batch = Callable[[Work, Request], None]


def perform(execution: Execution, in_batches: Mapping[str, Batch]) -> Outcome:
    """`in_batches` has the orders that take several commits, by name. Each call makes the next of them."""
    request = Work().need(Request, Request.key(execution.id))
    execution.check(request)
    try:
        if request.name in ("launch", "start"):
            admission = Admission.load(request.order or "")
            return _fenced(execution, lambda work, request: launching.admit(work, request, admission))
        while request.name in in_batches:  # until the request is finished, which supersedes this execution
            _fenced(execution, in_batches[request.name])
        result = _QUESTIONS[request.name](request)
    except ServerError:
        raise
    except SkylessError as error:
        refusal = error
        return _fenced(execution, lambda work, request: requests.fail(work, request, refusal))
    return _fenced(execution, lambda work, request: requests.succeed(work, request, result))


def abandon(execution: Execution) -> Outcome:
    """`perform` keeps crashing. Say so, and leave nobody waiting."""
    error = SkylessError(f"The control plane failed to carry out request {execution.id}. Its log has the cause.")
    return _fenced(execution, lambda work, request: requests.fail(work, request, error))


def _fenced(execution: Execution, apply: Callable[[Work, Request], None]) -> Outcome:
    def decide(work: Work) -> None:
        request = work.need(Request, Request.key(execution.id))
        execution.check(request)
        apply(work, request)

    atomically(decide)
    return DONE


def _plan(request: Request) -> Planned:
    admission = Admission.load(request.order or "")
    assert admission.demand is not None
    find = Book.named if admission.resize else Book.find
    book = find(Work(), request.workspace, admission.owner, admission.cluster_name)
    if book and book.cluster.ever_up and book.cluster.offer and book.cluster.phase is not Phase.TERMINATING:
        mounts.require_mounted(book, admission.demand)
        launching.wanted_of(book.cluster, admission.demand, resize=admission.resize)
        return Planned(offers=[views.offer_view(book.cluster.offer)], existing=views.status(book.cluster))
    rule = admission.autostop
    must_stop = rule is not None and rule.idle_minutes >= 0 and not rule.down
    plan = offers.plan(admission.demand, must_stop=must_stop, dryrun=admission.dryrun)
    choices = refusals.reorder(request.workspace, plan).choices
    return Planned(
        offers=[views.offer_view(choice.offer) for choice in choices],
        existing=None,
        candidate=admission.demand.candidates.index(choices[0].answers),
        warnings=[reason[: offers.REASON_LENGTH] for reason in plan.reasons[: offers.REASONS_SHOWN]],
    )


def _catalog(request: Request) -> Loaded:
    return listing.load(LoadCatalog.model_validate_json(request.order or ""))


def _check(request: Request) -> Checked:
    infras = [name.lower() for name in Check.model_validate_json(request.order or "").infras] or registry.names()
    checks = {infra: offers.check(infra) for infra in infras}
    return Checked(
        infras=[InfraView(infra=name, enabled=each.enabled, hint=each.hint) for name, each in checks.items()]
    )


def _refresh(request: Request) -> None:
    assert request.cluster_id is not None
    health.refresh(request.cluster_id)


_QUESTIONS: dict[str, Callable[[Request], BaseModel | None]] = {
    "plan": _plan,
    "catalog": _catalog,
    "check": _check,
    "stock": lambda request: stock.take(AskStock.model_validate_json(request.order or "")),
    "refresh": _refresh,
}
