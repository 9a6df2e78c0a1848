"""A program that copies files to and from the URLs of some schemes. A site or a back end provides it."""

import re

import msgspec

Command = tuple[str, ...]


class TransferTool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table `[[storage.tools]]`. In each command, {url} stands for the URL and {file} for the local path.

    An empty command means that the tool cannot do that.
    """

    schemes: tuple[str, ...]
    download: Command = ()
    upload: Command = ()
    upload_new: Command = ()
    """An upload that fails if the URL already has a file."""

    def __post_init__(self) -> None:
        if not self.schemes or not all(re.fullmatch("[a-z][a-z0-9+.-]+", scheme) for scheme in self.schemes):
            raise ValueError('schemes must list names in lower case, such as ["root"]')
        if not self.commands:
            raise ValueError("a tool needs a download, upload or upload_new command")
        for command in self.commands:
            if not re.fullmatch("/.+|[^/]+", command[0]):
                raise ValueError(f"the program {command[0]!r} must be a name on the PATH, or an absolute path")
            arguments = " ".join(command[1:])
            if "{url}" not in arguments or "{file}" not in arguments:
                raise ValueError(f"the command {command[0]} needs {{url}} and {{file}} in its arguments")

    @property
    def commands(self) -> list[Command]:
        return [command for command in (self.download, self.upload, self.upload_new) if command]
