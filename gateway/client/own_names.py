"""Putting the user's own names for a job's files into a gateway's messages, which have the site's paths."""

import re
from collections.abc import Mapping

# A whole path in a job's session directory. ARC's URLs end in the same way, and must stay as they are.
_SESSION_PATH = r"""(?<![\w:/.\]-])/[^\s'"]*/[0-9a-f]{16}(?:/tasks/[0-9]+)?/session/([^\s'":]*)"""


def with_own_names(message: str, paths: Mapping[str, str] = {}) -> str:
    """Name each file by its path in the job's directory, or by the path on this machine that `paths` has for it."""
    return re.sub(_SESSION_PATH, lambda found: paths.get(found[1], found[1]), message)
