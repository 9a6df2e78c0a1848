"""Every route of the HTTPS port, with its access rule. Nothing is served that is not in this table."""

from dataclasses import dataclass
from functools import partial

from gateway.model.documents import (
    Contents,
    ContentsQuery,
    FileList,
    FilesQuery,
    JobList,
    JobRecord,
    ManyFiles,
    Order,
    Query,
    Results,
    Selection,
    Submission,
    TaskList,
)
from gateway.model.uploads import InputFiles, MissingFiles
from gateway.server.rest import api, files, inputs, many_files, openapi
from gateway.server.rest.arc import delegations, jobs, session, site_info
from gateway.server.rest.auth import Scope
from gateway.server.rest.health import HealthPages
from gateway.server.rest.pool import PoolPages
from gateway.server.rest.router import ARC, Call, Route
from infoprovider.formats.catalog import FORMATS

_ACTIONS = {
    Order.CANCEL: (Scope.CANCEL, "Cancel jobs"),
    Order.CLEAN: (Scope.CANCEL, "Cancel jobs if needed, and remove their files and records"),
    Order.RESTART: (Scope.CREATE, "Run failed jobs again, or deliver their output again"),
    Order.HOLD: (Scope.MODIFY, "Keep jobs from running"),
    Order.RELEASE: (Scope.MODIFY, "Let held jobs run"),
    Order.SUSPEND: (Scope.MODIFY, "Freeze running jobs"),
    Order.RESUME: (Scope.MODIFY, "Let suspended jobs continue"),
    Order.RENEW: (Scope.MODIFY, "Give jobs the proxy of a delegation"),
}
_ARC_ACTIONS = {"kill": Order.CANCEL, "clean": Order.CLEAN, "restart": Order.RESTART}


@dataclass(frozen=True)
class Handlers:
    """The handlers of the routes."""

    api: api.Api
    files: files.FileCalls
    many_files: many_files.ManyFileCalls
    inputs: inputs.InputCalls
    jobs: jobs.JobCalls
    session: session.SessionCalls
    delegations: delegations.DelegationCalls
    site: site_info.SiteInfo
    pool: PoolPages
    health: HealthPages


def routes(to: Handlers) -> list[Route]:
    """Return the route table. The first route that matches a request is used."""

    async def description(call: Call) -> None:
        call.answer(described)

    arc_job, api_job, proxies = f"{ARC}/jobs/{{id}}", "/api/jobs/{id}", f"{ARC}/delegations"
    arc_file = f"{arc_job}/session/{{path}}"
    # fmt: off
    table = [
        Route("POST", "/api/jobs", Scope.CREATE, to.api.submit, "Submit jobs",
              takes=Submission, gives=Results, submits=True),
        Route("GET", "/api/jobs", Scope.READ, to.api.list, "List your jobs", options=api.Listing, gives=JobList),
        Route("GET", api_job, Scope.READ, to.api.show, "Wait for a job, and explain its state",
              options=api.Waiting, gives=JobRecord),
        Route("GET", f"{api_job}/tasks", Scope.READ, to.api.tasks, "Wait for tasks to end, and list all by state",
              options=api.TaskWaiting, gives=TaskList),
        Route("POST", "/api/status", Scope.READ, to.api.status, "Wait for jobs, and report each one",
              takes=Query, gives=Results),
        Route("GET", f"{api_job}/output/{{stream}}", Scope.READ, to.files.follow,
              "Follow stdout or stderr, until the reply has Gridgate-Complete: true", options=files.Following),
        Route("GET", f"{api_job}/files", Scope.READ, to.files.listing, "List a job's files",
              options=files.Paging, gives=FileList),
        Route("GET", f"{api_job}/files/{{path}}", Scope.READ, to.files.download, "Fetch a file, or a Range of it"),
        Route("POST", f"{api_job}/files", Scope.READ, to.many_files.of_one_job, "Fetch many small files",
              takes=ContentsQuery, gives=Contents),
        Route("POST", "/api/files", Scope.READ, to.many_files.of_many_jobs,
              "List many ended jobs' files, and send small ones", takes=FilesQuery, gives=ManyFiles),
        Route("PUT", f"{api_job}/files/{{path}}", Scope.SUPPLY, to.files.upload, "Upload a file"),
        Route("POST", f"{api_job}/inputs", Scope.SUPPLY, to.inputs.offer,
              "Offer uploads by their SHA-256, and learn which must be sent", takes=InputFiles, gives=MissingFiles),
        Route("PUT", f"{api_job}/inputs", Scope.SUPPLY, to.inputs.receive,
              "Send uploads: one line with an InputFiles document, then each file's bytes from its offset"),
        *(Route("POST", f"/api/actions/{order}", rule, partial(to.api.act, order), summary,
                takes=Selection, gives=Results) for order, (rule, summary) in _ACTIONS.items()),

        Route("GET", f"{ARC}/jobs", Scope.READ, to.jobs.list, "List your jobs", options=jobs.StateFilter),
        Route("POST", f"{ARC}/jobs", Scope.CREATE, to.jobs.new,
              "Submit ADL, xRSL or Globus RSL. An Idempotency-Key makes a repeat harmless", "new", jobs.Submitting,
              submits=True),
        Route("POST", f"{ARC}/jobs", Scope.READ, to.jobs.status, "The state of each job", "status"),
        Route("POST", f"{ARC}/jobs", Scope.READ, to.jobs.info, "The GLUE2 activity of each job", "info"),
        Route("POST", f"{ARC}/jobs", Scope.READ, to.jobs.delegations, "The delegation of each job", "delegations"),
        *(Route("POST", f"{ARC}/jobs", _ACTIONS[order][0], partial(to.jobs.act, order), _ACTIONS[order][1], action)
          for action, order in _ARC_ACTIONS.items()),
        Route("GET", arc_file, Scope.READ, to.session.get, "Fetch a file or a Range of it, or list a folder"),
        Route("PROPFIND", arc_file, Scope.READ, to.session.propfind, "List a folder as WebDAV does"),
        Route("PUT", arc_file, Scope.SUPPLY, to.files.upload, "Upload a file"),
        Route("DELETE", arc_file, Scope.MODIFY, to.files.remove, "Remove a file or an empty folder"),
        Route("GET", f"{arc_job}/diagnose/{{name}}", Scope.READ, to.jobs.diagnose, "A diagnostic file of a job"),
        Route("GET", proxies, Scope.READ, to.delegations.list, "List your delegations", options=delegations.TypeQuery),
        Route("POST", proxies, Scope.SUPPLY, to.delegations.new, "Get a key to sign", "new", delegations.TypeQuery),
        Route("PUT", f"{proxies}/{{id}}", Scope.SUPPLY, to.delegations.complete, "Send the signed proxy"),
        Route("POST", f"{proxies}/{{id}}", Scope.SUPPLY, to.delegations.renew, "Get a new key to sign", "renew"),
        Route("POST", f"{proxies}/{{id}}", Scope.READ, to.delegations.get, "A proxy's certificates", "get"),
        Route("POST", f"{proxies}/{{id}}", Scope.MODIFY, to.delegations.delete, "Remove a delegation", "delete"),
        Route("GET", f"{ARC}/info", Scope.READ, to.site.serve, "The site in ARC's nested GLUE2"),
        *(Route("GET", path, Scope.PUBLIC, site_info.versions, "The versions of ARC REST")
          for path in ("/arex/rest", "/rest")),

        *(Route("GET", page.path, Scope.PUBLIC, partial(to.pool.serve, page), f"The pool summary as {page.name}",
                final_slash=False) for page in FORMATS.values()),
        Route("GET", "/health", Scope.PUBLIC, to.health.health, "Whether jobs are accepted", final_slash=False),
        Route("GET", "/metrics", Scope.PUBLIC, to.health.metrics, "Metrics for Prometheus", final_slash=False),
        Route("GET", "/api/openapi.json", Scope.PUBLIC, description, "This description"),
    ]
    # fmt: on
    described = openapi.describe(table)
    return table
