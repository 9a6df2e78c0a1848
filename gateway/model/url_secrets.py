"""Keeps the passwords and tokens that URLs carry out of messages and records."""

import re

_PASSWORD = re.compile(r"(?<=://)[^\s/]*(?=@)")
# XRootD's `authz=Bearer TOKEN` may have its space. The punctuation after a URL is not part of it.
_QUERY = re.compile(r"(?<=\S\?)(?:Bearer |\S)*[^\s:;,'\")]")


def hide_url_secrets(text: str) -> str:
    """Return the text without the user, password and query of any URL in it."""
    before, separator, rest = text.partition("://")
    return before + _QUERY.sub("[hidden]", _PASSWORD.sub("[hidden]", separator + rest))
