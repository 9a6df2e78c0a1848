"""A gateway whose processes, and no others, see a changed C library."""

import shutil
import subprocess

from tests.lab.gateway import Gateway


class PreloadedGateway(Gateway):
    """An agent gets few of the launcher's variables, so the library comes from an /etc/ld.so.preload of its own."""

    source = None  # the library's C file

    def command(self):
        etc, library = self.folder / "etc", self.folder / "preloaded.so"
        if not etc.exists():
            etc.mkdir()
            subprocess.check_call(["gcc", "-shared", "-fPIC", f'-DFOLDER="{self.folder}"', "-o", library, self.source])
            (etc / "ld.so.preload").write_text(f"{library}\n")
            shutil.copy("/etc/hosts", etc)  # In a container it is a mount, which an overlay hides.
        mount = f'mount -t overlay -o lowerdir={etc}:/etc overlay /etc && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", mount, "sh", *super().command()]
