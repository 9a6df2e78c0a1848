"""Finds what the holder of a pool account has left in it, which the next holder must not get."""

import filecmp
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from gateway.config import Config
from gateway.security.accounts import Account, job_account, process_options, spool_dir
from jobmanagers.faults import Cause, JobError

_SKELETON = Path("/etc/skel")
_KNOWN_HOSTS = ".condor/known_hosts"  # HTCondor writes it at the account's first job, and again if it is missing


def leftover(name: str, config: Config) -> str:
    """Return what is left in the account on this host, or why that cannot be known. Return "" if nothing is."""
    if config.gateway.user is None:
        return ""  # In a personal gateway no job ever ran in it.
    if os.geteuid() != 0:
        return "only root can look for its files"
    try:
        account = job_account(name, config)
    except JobError as error:
        return str(error)
    if pid := _first_process(account):
        return f"its process {pid} is running"
    return _first_file(account, config)


def forget_hosts(name: str, config: Config) -> None:
    """Delete the account's list of trusted HTCondor hosts, which its last holder could have changed."""
    if config.gateway.user:
        account = job_account(name, config)
        command = ["rm", "-f", "--", os.path.join(account.home, _KNOWN_HOSTS)]
        if subprocess.run(command, capture_output=True, cwd="/", **process_options(account, config)).returncode:
            raise JobError(Cause.UNAVAILABLE, f"{command[-1]} cannot be deleted, so no lease was freed")


def _first_process(account: Account) -> str:
    """Return the id of one of the account's processes, other than its agent's, which outlast its last job a little."""
    uid = str(account.uid)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if _status(process.name, "Uid") == uid and not _belongs_to_agent(process.name, uid):
                return process.name
    return ""


def _belongs_to_agent(pid: str, uid: str) -> bool:
    """Return whether the process descends from the agents' template. A user can fake a name, but not a parent."""
    with suppress(OSError):
        while _status(pid, "Uid") == uid:
            pid = _status(pid, "PPid")
        arguments = Path("/proc", pid, "cmdline").read_bytes().split(b"\0")
        return _status(pid, "Uid") == "0" and b"gateway.agent" in arguments
    return False


def _status(pid: str, field: str) -> str:
    """Return the first value of a field of a process's status. Raises OSError."""
    text = Path("/proc", pid, "status").read_text(errors="replace")
    return text.partition(f"\n{field}:")[2].split()[0]


def _first_file(account: Account, config: Config) -> str:
    """Describe a file in the account's home or spool, other than those that a new account has."""
    if not os.path.isdir(account.home) and not config.gateway.spool_dir:
        return f"its home {account.home} is missing, and may only be unmounted"
    folders = [str(folder) for folder in (account.home, spool_dir(account, config)) if os.path.exists(folder)]
    if not folders:
        return ""
    # Search as the account, because root may have no rights on a shared file system.
    command = ["find", "-H", *folders, "!", "-type", "d", "-uid", str(account.uid), "-print0"]
    found = subprocess.run(command, capture_output=True, cwd="/", **process_options(account, config))
    for path in map(Path, map(os.fsdecode, found.stdout.split(b"\0")[:-1])):
        if path != Path(account.home, _KNOWN_HOSTS) and not _is_from_skeleton(path, Path(account.home)):
            return f"it has the file {str(path)!r}"
    return found.stderr.decode(errors="replace").partition("\n")[0] if found.returncode else ""


def _is_from_skeleton(path: Path, home: Path) -> bool:
    with suppress(OSError, ValueError):
        return not path.is_symlink() and filecmp.cmp(path, _SKELETON / path.relative_to(home), shallow=False)
    return False
