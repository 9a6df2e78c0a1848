"""A job's id, and its form in a GRAM job contact."""

import hashlib
import re
import secrets


def new_job_id() -> str:
    return secrets.token_hex(8)


def keyed_job_id(owner: str, key: str) -> str:
    """Return the job id for an owner's key. The same key always gives the same id, so submitting again is harmless."""
    return hashlib.sha256(f"{owner}\0{key}".encode()).hexdigest()[:16]


def contact_path(job_id: str) -> str:
    """Return the path of the job's GRAM contact. GRAM's tools expect two numbers in it."""
    return f"/{int(job_id[:8], 16)}/{int(job_id[8:], 16)}/"


def job_id_in(contact: str) -> str | None:
    """Return the id of the job that a GRAM contact or its path names, or None if it is not a job contact."""
    numbers = re.search(r"/([0-9]{1,20})/([0-9]{1,20})/?$", contact)
    return f"{int(numbers[1]):08x}{int(numbers[2]):08x}" if numbers else None
