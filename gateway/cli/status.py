"""`gridgate status`."""

import click

from gateway.cli.gateways import UserCommand, ce_option, find_job, jobs_argument, json_option
from gateway.cli.jobs import clock, command_line, print_jobs
from gateway.cli.terminal import print_json, print_table
from gateway.client import JobRecord


@click.command(cls=UserCommand)
@jobs_argument
@ce_option
@json_option
def command(names: tuple[str, ...], ce: str | None, as_json: bool) -> None:
    """Show one job in full, or several in brief. The start of an id is enough.

    \b
    gridgate status 5d41
    gridgate status --json 5d41 | jq -r '.[0].state'
    """
    jobs = [client.status(job_id) for client, job_id in (find_job(ce, name) for name in names)]
    if as_json:
        print_json(jobs)
    elif len(jobs) > 1:
        print_jobs(jobs)
    else:
        known = [(title, value) for title, value in _details(jobs[0]).items() if value is not None]
        print_table(("", ""), known, headed=False)


def _details(job: JobRecord) -> dict[str, object]:
    return {
        "Job": job.id,
        "Name": job.name,
        "Command": command_line(job),
        "State": job.state,
        "Why": job.why,
        "Exit code": job.exit_code,
        "Signal": job.signal,
        "Queue": job.queue,
        "Host": job.host,
        "Submitted": clock(job.submitted_at),
        "Started": clock(job.started_at),
        "Ended": clock(job.ended_at),
        "CPU time": None if job.cpu_seconds is None else f"{job.cpu_seconds:.1f} s",
        "Memory": None if job.memory_mib is None else f"{job.memory_mib} MiB",
        "HTCondor id": job.batch_id,
        "Requirements": job.requirements,
    }
