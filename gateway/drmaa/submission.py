"""Submitting the jobs of a template."""

from gateway.client import Cause, Client, Refused
from gateway.drmaa.requests import check, has_site_paths, local_folder, request_for
from gateway.drmaa.template import JobTemplate
from gateway.drmaa.text import warn


def submit(client: Client, template: JobTemplate, indices: range | None) -> list[str]:
    """Submit a job, or a bulk job with these indices, and return the ids.

    Most DRMAA programs expect to share files with the site. If the site lacks their files, the files are transferred.
    """
    check(template, is_bulk=indices is not None)
    if has_site_paths(template):
        try:
            return _submit(client, template, indices, site=client.address.host)
        except Refused as refusal:
            folder = local_folder(template, str(indices[0]) if indices else "")
            if not (refusal.definite and refusal.fault.cause is Cause.UNUSABLE_FILE and folder.is_dir()):
                raise
        warn(f"the site does not share your files, so jobs run in directories of their own, and not in {folder}")
    return _submit(client, template, indices, site=None)


def _submit(client: Client, template: JobTemplate, indices: range | None, site: str | None) -> list[str]:
    if indices is None:
        return [client.submit(request_for(template, site=site)).id]
    return [job.id for job in client.submit_all([request_for(template, str(index), site) for index in indices])]
