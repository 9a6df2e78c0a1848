"""Requests from an HTCondor submit file."""

import logging
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from gateway.client.input_files import PathName
from gateway.client.request import Request
from infoprovider.support.quoting import printable

CLUSTERS = 10**9

_MAX_WARNINGS = 50

log = logging.getLogger("gateway.client")


def from_submit_file(
    text: str,
    folder: PathName = ".",
    cluster: int | None = None,
    *,
    as_arrays: bool = False,
    name: str = "",
    warn: Callable[[str], None] = log.warning,
) -> list[Request]:
    """Return a request for each job that an HTCondor submit file queues.

    Like condor_submit, this reads the files and runs the commands that the text names. So the text must be trusted.

    Args:
        text: The content of the submit file.
        folder: Where relative paths start.
        cluster: The value of $(Cluster), and the seed for random values. By default, each call has another.
        as_arrays: Return one request for all the jobs of a `queue` statement, if they can be the tasks of an array.
            This is much quicker. It is always done for a file with `max_materialize`.
        name: The value of $(SUBMIT_FILE).
        warn: Called with a message about a line that is unused or left out, and about what `getenv` sends.

    Raises:
        JobError: The file is malformed, it uses something that is not supported, or an input cannot be read.
    """
    # These are imported late, so that other commands start sooner.
    from gateway.client.submit_file.arrays import make_requests
    from gateway.client.submit_file.job import Origin
    from gateway.client.submit_file.statements import queued_jobs

    # HTCondor has not numbered the jobs yet, so the clock stands in for $(Cluster).
    cluster = time.time_ns() // 10**6 % CLUSTERS if cluster is None else cluster

    @cache
    def warn_once(message: str) -> None:
        if warn_once.cache_info().currsize < _MAX_WARNINGS:
            warn(printable(message))

    statements = queued_jobs(text, Path(folder), cluster, name, warn_once)
    return make_requests(statements, Origin(Path(folder), warn_once), as_arrays=as_arrays)
