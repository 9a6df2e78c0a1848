"""A job's id as the path of its job contact. The client reads contacts too, so this imports nothing slow."""

import re


def contact_path(job_id: str) -> str:
    """GRAM's tools expect two numbers."""
    return f"/{int(job_id[:8], 16)}/{int(job_id[8:], 16)}/"


def job_id_in(contact: str) -> str | None:
    numbers = re.search(r"/([0-9]{1,20})/([0-9]{1,20})/?$", contact)
    return numbers and f"{int(numbers[1]):08x}{int(numbers[2]):08x}"
