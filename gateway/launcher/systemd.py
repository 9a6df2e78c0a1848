"""What the launcher and systemd tell each other: see sd_notify(3) and sd_listen_fds(3). None of it needs systemd."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from gateway.launcher.log import log
from jobmanagers.faults import describe_error

_FIRST_DESCRIPTOR = 3
_DEFAULT_WATCHDOG_USEC = 120_000_000


def notify(message: str, *descriptors: int) -> None:
    """Send a message to systemd, if it is listening."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
        channel.connect(address)
        socket.send_fds(channel, [message.encode()], descriptors)


def take_descriptors() -> range:
    """Return the file descriptors that systemd kept from the last run. A second call returns none."""
    count, pid = os.environ.pop("LISTEN_FDS", "0"), os.environ.pop("LISTEN_PID", "")
    os.environ.pop("LISTEN_FDNAMES", None)
    if pid != str(os.getpid()):
        return range(0)
    return range(_FIRST_DESCRIPTOR, _FIRST_DESCRIPTOR + int(count))


def hung_seconds() -> float:
    """Return how long the server may be silent before the launcher replaces it. systemd's watchdog waits twice that."""
    return int(os.environ.get("WATCHDOG_USEC", _DEFAULT_WATCHDOG_USEC)) / 1e6 / 2


def move_to_jobs_cgroup(pid: int, account: str) -> None:
    """Move an agent, and so its fork jobs, into its account's part of the cgroup that the unit delegates for them."""
    delegated = os.environ.get("GRIDGATE_JOBS_CGROUP")
    if not delegated:
        return
    cgroup = Path(delegated, f"account-{account}")
    try:
        cgroup.mkdir(exist_ok=True)
        (cgroup / "cgroup.procs").write_text(str(pid))
    except OSError as error:
        log("warn", f"The fork jobs of {account} stay in the gateway's own cgroup: {describe_error(error)}")
