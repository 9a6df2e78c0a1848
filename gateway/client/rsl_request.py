"""A request from Globus RSL."""

import os
from pathlib import Path

from gateway.client.input_files import InputFiles, PathName, inner_path, is_absolute
from gateway.client.request import STDERR, STDOUT, Request
from gateway.client.rsl_writer import variable
from gateway.client.user_rsl import UserRsl
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.substitution import substitute
from gateway.languages.rsl.tree import Text


def from_rsl(text: str, folder: PathName = ".") -> Request:
    """Return the request that some RSL describes.

    An `executable` or `stdin` with a relative path is sent from `folder`, and `stdout` and `stderr` come back there.
    If the RSL names a `directory`, the job runs in that folder of the site's, and no files are transferred.

    Args:
        text: The RSL of one job. The gateway checks its attributes when it is submitted.
        folder: Where relative paths start.

    Raises:
        JobError: The text is not the RSL of one job, it uses an undefined variable, or an input cannot be read.
    """
    rsl = UserRsl.parse(text)
    if "directory" in rsl:
        stdout: Text | None = None if "stdout" in rsl else variable("GLOBUS_CACHED_STDOUT")
        stderr: Text | None = None if "stderr" in rsl else variable("GLOBUS_CACHED_STDERR")
        return Request(user_rsl=rsl, stdout=stdout, stderr=stderr)
    paths, sent = _relative_paths(rsl), InputFiles(Path(folder))
    for attribute in ("executable", "stdin"):
        # If the file is not here, either the job fetches it or the gateway says that it is missing.
        if attribute in paths and os.path.isfile(sent.folder / paths[attribute]):
            sent.add(inner_path(paths[attribute]))
    streams = [paths[stream] for stream in ("stdout", "stderr") if stream in paths]
    results = {inner_path(path): sent.folder / path for path in streams}
    stdout = None if "stdout" in rsl else STDOUT
    stderr = None if "stderr" in rsl else STDERR
    return Request(user_rsl=rsl, stdout=stdout, stderr=stderr, uploads=sent.files, results=results)


def _relative_paths(rsl: UserRsl) -> dict[str, str]:
    """Return the attributes whose value is one relative path, with that path."""
    paths = {}
    for relation in relations(substitute(rsl.tree, rsl.site_symbols())):
        match relation.values:
            case (str(path),) if path and not is_absolute(path) and ":/" not in path:
                paths[relation.key] = path
    return paths
