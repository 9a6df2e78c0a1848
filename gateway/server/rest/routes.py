"""Every route of the HTTPS port, with its access rule. Nothing is served that is not in this table."""

from dataclasses import dataclass
from functools import partial

from gateway.model.documents import FileList, JobList, JobRecord, Order, Query, Results, Selection, Submission
from gateway.server.rest import api, files, openapi
from gateway.server.rest.arc import delegations, jobs
from gateway.server.rest.arc.session import SessionCalls
from gateway.server.rest.arc.site_info import SiteCalls
from gateway.server.rest.auth import Rule
from gateway.server.rest.router import ARC, Call, Route
from infoprovider.formats.catalog import FORMATS

_ORDERS = {
    Order.CANCEL: (Rule.CANCEL, "End jobs"),
    Order.CLEAN: (Rule.CANCEL, "End jobs if need be, and remove their files and records"),
    Order.RESTART: (Rule.CREATE, "Run failed jobs again, or deliver their output again"),
    Order.HOLD: (Rule.MODIFY, "Keep jobs from running"),
    Order.RELEASE: (Rule.MODIFY, "Let held jobs run"),
    Order.SUSPEND: (Rule.MODIFY, "Freeze running jobs"),
    Order.RESUME: (Rule.MODIFY, "Let suspended jobs go on"),
    Order.RENEW: (Rule.MODIFY, "Give jobs the proxy of a delegation"),
}
_ARC_ORDERS = {"kill": Order.CANCEL, "clean": Order.CLEAN, "restart": Order.RESTART}


@dataclass(frozen=True)
class Handlers:
    api: api.Api
    files: files.Files
    jobs: jobs.JobCalls
    session: SessionCalls
    delegations: delegations.DelegationCalls
    site: SiteCalls


def routes(to: Handlers) -> list[Route]:
    async def page(call: Call) -> None:
        call.exchange.serve_page()

    async def description(call: Call) -> None:
        call.answer(described)

    job, own, proxies = f"{ARC}/jobs/{{id}}", "/api/jobs/{id}", f"{ARC}/delegations"
    session = f"{job}/session/{{path}}"
    # fmt: off
    table = [
        Route("POST", "/api/jobs", Rule.CREATE, to.api.submit, "Submit jobs", takes=Submission, gives=Results),
        Route("GET", "/api/jobs", Rule.READ, to.api.list, "List your jobs", options=api.Listing, gives=JobList),
        Route("GET", own, Rule.READ, to.api.show, "Wait for a job, and tell why it is as it is",
              options=api.Waiting, gives=JobRecord),
        Route("POST", "/api/status", Rule.READ, to.api.status, "Wait for jobs, and tell of each",
              takes=Query, gives=Results),
        Route("GET", f"{own}/output/{{stream}}", Rule.READ, to.files.follow,
              "Follow stdout or stderr, until the reply has Gridgate-Complete: true", options=files.Following),
        Route("GET", f"{own}/files", Rule.READ, to.files.listing, "List a job's files",
              options=files.Paging, gives=FileList),
        Route("GET", f"{own}/files/{{path}}", Rule.READ, to.files.download, "Fetch a file, or a Range of it"),
        Route("PUT", f"{own}/files/{{path}}", Rule.SUPPLY, to.files.upload, "Upload a file"),
        *(Route("POST", f"/api/actions/{order}", rule, partial(to.api.act, order), summary,
                takes=Selection, gives=Results) for order, (rule, summary) in _ORDERS.items()),

        Route("GET", f"{ARC}/jobs", Rule.READ, to.jobs.list, "List your jobs", options=jobs.StateFilter),
        Route("POST", f"{ARC}/jobs", Rule.CREATE, to.jobs.new,
              "Submit ADL, xRSL or Globus RSL. An Idempotency-Key makes a repeat harmless", "new", jobs.Submitting),
        Route("POST", f"{ARC}/jobs", Rule.READ, to.jobs.status, "The state of each job", "status"),
        Route("POST", f"{ARC}/jobs", Rule.READ, to.jobs.info, "The GLUE2 activity of each job", "info"),
        Route("POST", f"{ARC}/jobs", Rule.READ, to.jobs.delegations, "The delegation of each job", "delegations"),
        *(Route("POST", f"{ARC}/jobs", _ORDERS[order][0], partial(to.jobs.act, order), _ORDERS[order][1], action)
          for action, order in _ARC_ORDERS.items()),
        Route("GET", session, Rule.READ, to.session.get, "Fetch a file or a Range of it, or list a folder"),
        Route("PROPFIND", session, Rule.READ, to.session.propfind, "List a folder as WebDAV does"),
        Route("PUT", session, Rule.SUPPLY, to.files.upload, "Upload a file"),
        Route("DELETE", session, Rule.MODIFY, to.files.remove, "Remove a file or an empty folder"),
        Route("GET", f"{job}/diagnose/{{name}}", Rule.READ, to.jobs.diagnose, "A diagnostic file of a job"),
        Route("GET", proxies, Rule.READ, to.delegations.list, "List your delegations", options=delegations.Kind),
        Route("POST", proxies, Rule.SUPPLY, to.delegations.new, "Get a certificate request", "new", delegations.Kind),
        Route("PUT", f"{proxies}/{{id}}", Rule.SUPPLY, to.delegations.complete, "Send the signed proxy"),
        Route("POST", f"{proxies}/{{id}}", Rule.SUPPLY, to.delegations.renew, "Get a new certificate request", "renew"),
        Route("POST", f"{proxies}/{{id}}", Rule.MODIFY, to.delegations.delete, "Remove a delegation", "delete"),
        Route("GET", f"{ARC}/info", Rule.READ, to.site.info, "The site in ARC's nested GLUE2"),
        *(Route("GET", path, Rule.PUBLIC, to.site.versions, "The versions of ARC REST")
          for path in ("/arex/rest", "/rest")),

        *(Route("GET", each.path, Rule.PUBLIC, page, f"The pool summary as {each.name}") for each in FORMATS.values()),
        Route("GET", "/health", Rule.PUBLIC, page, "Whether jobs are taken"),
        Route("GET", "/metrics", Rule.PUBLIC, page, "Figures for Prometheus"),
        Route("GET", "/api/openapi.json", Rule.PUBLIC, description, "This description"),
    ]
    # fmt: on
    described = openapi.describe(table)
    return table
