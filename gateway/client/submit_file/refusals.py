"""Pointing a gateway's refusal at the line of the submit file that caused it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from gateway.client.request import Request
from jobmanagers.faults import JobError


@contextmanager
def naming_lines(requests: Iterable[Request]) -> Iterator[None]:
    """Reword the refusal of one of the requests' commands, so that it starts with the command's line."""
    try:
        yield
    except JobError as error:
        if refused := re.match(r"condorsubmit (\S+): (.*)", error.fault.message):
            key = refused[1].lower()
            if line := next((each.lines[key] for each in requests if key in each.lines), None):
                error.fault = replace(error.fault, message=line + refused[2])
                error.args = (error.fault.message,)
        raise
