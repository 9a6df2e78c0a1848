"""What must hold after a soak. Each function yields what does not."""

import os
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import psutil

from tests.lab.rest import ENDED
from tests.lab.waiting import wait_until
from tests.soak.site import ACCOUNTS

SETTLE_SECONDS = 180


def query(site, sql):
    with closing(sqlite3.connect(f"file:{site.state_dir}/gateway/jobs.sqlite?mode=ro", uri=True)) as store:
        return store.execute(sql).fetchall()


def all_jobs(rest):
    return rest.get("/api/jobs?limit=100000").expect(200).json["jobs"]


def _in_brief(job):
    return {key: job[key] for key in ("id", "queue", "state", "exit_code", "why", "stale", "batch_id")}


def what_remains(find, seconds):
    with suppress(TimeoutError):
        wait_until(lambda: not find(), timeout=seconds)
    return find()


def unfinished_jobs(site):
    for account in ACCOUNTS:
        with site.rest(account) as rest:
            unfinished = what_remains(
                lambda: [job for job in all_jobs(rest) if job["state"] not in ENDED], SETTLE_SECONDS
            )
            yield from (f"has not ended: {_in_brief(rest.job(job['id']))}" for job in unfinished)


def wrong_results(site, traffic, forgotten):
    starts = Counter(traffic.starts.read_text().split())
    yield from (f"job {name} started {count} times" for name, count in starts.items() if count > 1)
    records = Counter(id for (id,) in query(site, "SELECT job FROM usage"))
    for job in traffic.acknowledged:
        with site.rest(job.account) as rest:
            for id, name in job.runs.items():
                shown = _in_brief(rest.job(id))
                if records[id] > 1 or (starts[name] and not records[id]):
                    yield f"{records[id]} usage records: {job}, {shown}"
                if shown["state"] == "done":
                    if (starts[name], shown["exit_code"]) != (1, job.exit_code):
                        yield f"not its true end: {job}, {shown}"
                    elif not _has_whole_outputs(site, rest, job, id, name):
                        yield f"an output is not whole: {job}, {shown}"
                elif not (job.is_cancelled if shown["state"] == "cancelled" else job.id in forgotten):
                    yield f"did not succeed after {starts[name]} starts: {job}, {shown}"


def _has_whole_outputs(site, rest, job, id, name):
    outputs = []
    if job.uses_storage:
        outputs += site.storage.uploads[f"/result/{name}"][-1:] or [None]
    if job.front_end == "https":
        outputs += [rest.get(f"/api/jobs/{id}/files/{file}").body for file in ("result", "out")]
    return all(output == job.content for output in outputs)


def leftovers(site):
    """Clean every job first."""
    for account in ACCOUNTS:
        with site.rest(account) as rest:
            rest.order("clean", *(job["id"] for job in all_jobs(rest)))
    finders = {"record": _records, "file": _files, "process": _processes, "batch job": _batch_jobs}
    for kind, find in finders.items():
        yield from (f"a {kind} is left: {each}" for each in what_remains(lambda find=find: find(site), 90))


def _records(site):
    return query(site, "SELECT id FROM jobs")


def _files(site):
    """A spool keeps its own folders, and an account's records have one for each job manager."""
    kept = [*site.state_dir.glob("accounts/*/*"), *(home / "spool" for home in site.homes.values())]
    found = [
        *site.state_dir.glob("accounts/*/**/*"),
        *(path for home in site.homes.values() for path in home.rglob("*")),
    ]
    return [path for path in found if path not in kept]


def _processes(site):
    """Agents and fork jobs are in the gateway's mount namespace. Every job names the site's folder."""
    found = site.gateway.processes("gateway.agent")
    namespace = _mount_namespace(site.gateway.process.pid)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_ours = _mount_namespace(process.pid) == namespace or str(site.folder) in " ".join(process.cmdline())
            if is_ours and process.username() in ACCOUNTS:
                found.append(process.as_dict(["pid", "username", "cmdline"]))
    return found


def _mount_namespace(pid):
    return os.readlink(f"/proc/{pid}/ns/mnt")


def _batch_jobs(site):
    in_slurm = site.slurm.run("squeue", "--noheader").splitlines()
    return in_slurm + site.pool.run("condor_q", "-allusers", "-af:j", "GridgateJobId", "JobStatus").splitlines()


def ill_health(site):
    yield from (line for line in site.gateway.log().splitlines() if "Traceback" in line)
    with site.rest(ACCOUNTS[0]) as rest:
        yield from (
            f"still degraded: {each}" for each in what_remains(lambda: rest.get("/health").json["problems"], 90)
        )
