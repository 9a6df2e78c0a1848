"""Lets one owner's jobs share the values that they have in common. This halves the memory of a pilot's record."""

from gateway.server.jobs.job import Job

_OF_JOB = "owner", "proxy", "certificates", "fqans", "token", "source"
_OF_REQUEST = "staging", "input_store"
_OF_DESCRIPTION = "arguments", "resources", "placement", "submitter"
_PAIRS = "environment", "head_node_environment"


def share_values(job: Job, model: Job) -> None:
    """Replace values in `job` with equal ones of `model`. Nothing can tell that the record has changed."""
    description, other = job.request.description, model.request.description
    for target, source, names in (
        (job, model, _OF_JOB),
        (job.request, model.request, _OF_REQUEST),
        (job.status, model.status, ("requirements",)),
        (description, other, _OF_DESCRIPTION),
    ):
        for name in names:
            if (value := getattr(source, name)) == getattr(target, name):
                object.__setattr__(target, name, value)
    for name in _PAIRS:
        pairs, others = getattr(description, name), getattr(other, name)
        if len(pairs) == len(others):
            shared = [theirs if theirs == own else own for own, theirs in zip(pairs, others, strict=True)]
            object.__setattr__(description, name, tuple(shared))
