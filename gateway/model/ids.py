"""A job's id, and its form in a GRAM job contact."""

import hashlib
import re
import secrets


def new_job_id() -> str:
    return secrets.token_hex(8)


def keyed_job_id(owner: str, key: str) -> str:
    """The same key always leads its owner to the same job, so to submit it again is harmless."""
    return hashlib.sha256(f"{owner}\0{key}".encode()).hexdigest()[:16]


def contact_path(job_id: str) -> str:
    """GRAM's tools expect two numbers."""
    return f"/{int(job_id[:8], 16)}/{int(job_id[8:], 16)}/"


def job_id_in(contact: str) -> str | None:
    numbers = re.search(r"/([0-9]{1,20})/([0-9]{1,20})/?$", contact)
    return numbers and f"{int(numbers[1]):08x}{int(numbers[2]):08x}"
