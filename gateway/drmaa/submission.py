"""Submitting the jobs of a template."""

from dataclasses import replace

from gateway.client import Cause, Client, Refused
from gateway.drmaa.const import JobSubmissionState
from gateway.drmaa.requests import check, has_site_paths, is_file_in, local_folder, request_for, texts
from gateway.drmaa.template import JobTemplate
from gateway.drmaa.text import warn
from gateway.model.documents import NewArray
from jobmanagers.arrays import OF_MACHINE, TASK, placeholders, task_id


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
    if _differ_only_in_text(template, indices, site):
        tasks = NewArray(f"{indices[0]}-{indices[-1]}:{indices.step}")
        array = client.submit(replace(request_for(template, f"{{{TASK}}}", site), array=tasks))
        return [task_id(array.id, index) for index in indices]
    requests = [replace(request_for(template, str(index), site), process=index) for index in indices]
    return [job.id for job in client.submit_all(requests)]


def _differ_only_in_text(template: JobTemplate, indices: range, site: str | None) -> bool:
    """Return whether `{task}` can stand for the index. That is much quicker than to make and compare each request."""
    folder, index = local_folder(template, ""), JobTemplate.PARAMETRIC_INDEX
    # Each job that starts on hold must be a job of its own, so that it can be released alone.
    if template.jobSubmissionState == JobSubmissionState.HOLD_STATE:
        return False
    if any(
        placeholders(text) & {TASK, *OF_MACHINE}
        for text in (*texts(template), template.nativeSpecification, str(folder))
    ):
        return False
    if index in template.workingDirectory:
        return False
    if site:
        return True
    if index in template.remoteCommand or index in template.inputPath:
        return False
    numbered = [word for word in template.args if index in word]
    return not any(is_file_in(folder, word.replace(index, str(each))) for word in numbered for each in indices)
