"""Where the lab keeps things."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

# Root's home is closed to the accounts that run jobs.
_CACHES = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
CACHE = Path(os.environ.get("GRIDGATE_LAB", _CACHES / "gridgate-lab"))

# In a pool that root started, each job has a /tmp of its own, so it could not see a folder there.
_SHARED = "/srv" if os.geteuid() == 0 else "/tmp"


@contextmanager
def shared_folder(name, mode=0o755):
    """A temporary folder that, unlike pytest's, all accounts can enter, with a path short enough for Unix sockets."""
    with tempfile.TemporaryDirectory(prefix=f"lab-{name}-", dir=_SHARED, ignore_cleanup_errors=True) as path:
        os.chmod(path, mode)
        yield Path(path)


@contextmanager
def small_disk(folder, mib=4):
    """A file system that a test can fill. Needs root."""
    folder.mkdir(exist_ok=True)
    subprocess.check_call(["mount", "-t", "tmpfs", "-o", f"size={mib}m,mode=755", "none", folder])
    try:
        yield folder
    finally:
        subprocess.check_call(["umount", "--lazy", folder])
