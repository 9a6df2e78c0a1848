"""The event log that a submit file's `log` asks for, in HTCondor's format, written from a job's record."""

import time
from pathlib import Path

from gateway.model.documents import JobRecord
from infoprovider.support.quoting import printable
from jobmanagers.faults import using_file


def append_events(log: Path, job: JobRecord, process: int, reason: str) -> None:
    """Append the events of a job that has ended to the log. `reason` says why it failed, if it did."""
    cluster = (job.batch_id or "").partition(".")[0]
    number = f"{int(cluster) if cluster.isdecimal() else 0:03}.{process:03}.000"

    def event(code: int, when: float | None, *lines: str) -> str:
        text = "\n\t".join(map(printable, lines))
        return f"{code:03} ({number}) {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(when))} {text}\n...\n"

    events = [event(0, job.submitted_at, f"Job submitted from host: <gridgate:{job.id}>")]
    if job.started_at:
        events.append(event(1, job.started_at, f"Job executing on host: <{job.host or 'unknown'}>"))
    if job.exit_code is not None or job.signal:
        events.append(event(5, job.ended_at, *_terminated(job)))
    else:
        events.append(event(9, job.ended_at, "Job was aborted.", reason or job.state))
    with using_file("log", log):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8") as file:
            file.writelines(events)


def _terminated(job: JobRecord) -> list[str]:
    """Return the lines of a termination event. The gateway keeps only total CPU time, which is shown as user time."""
    how = [f"(1) Normal termination (return value {job.exit_code})"]
    if job.exit_code is None:
        how = [f"(0) Abnormal termination (signal {job.signal})", "(0) No core file"]
    days, rest = divmod(round(job.cpu_seconds or 0), 86400)
    used = {"Remote": f"{days} {time.strftime('%H:%M:%S', time.gmtime(rest))}", "Local": "0 00:00:00"}
    usage = (f"Usr {used[side]}, Sys 0 00:00:00  -  {span} {side} Usage" for span in ("Run", "Total") for side in used)
    return ["Job terminated.", *how, *usage]
