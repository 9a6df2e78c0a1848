"""A stand-in for systemd: its notification socket and its file descriptor store."""

import os
import socket
import subprocess
import threading

from tests.lab.gateway import Gateway
from tests.lab.waiting import wait_until

# Moves the stored descriptors, which are its first argument, to 3 and up, and executes the rest of its arguments.
_PASS_DESCRIPTORS = """
import fcntl, os, sys
stored = list(map(int, sys.argv[1].split()))
copies = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 3 + len(stored)) for each in stored]
for each in stored:
    os.close(each)
for number, copy in enumerate(copies, 3):
    os.dup2(copy, number)
os.environ.update(LISTEN_FDS=str(len(stored)), LISTEN_PID=str(os.getpid()))
os.execv(sys.argv[2], sys.argv[2:])
"""


class SystemdGateway(Gateway):
    """A gateway that is started as a unit of `Type=notify` is. Its log file plays the journal."""

    def __init__(self, credentials, environment=None):
        super().__init__(credentials)
        self.environment = environment or {}
        self.messages = []
        self.stored = {}  # descriptors by name

    def __enter__(self):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("")  # any free abstract address
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        return super().__enter__()

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._socket.close()
        for descriptor in self.stored.values():
            os.close(descriptor)

    def start(self):
        self.messages.clear()
        stored = list(self.stored.values())
        with self.log_file.open("ab") as log:
            journal = os.fstat(log.fileno())
            environment = os.environ | self.environment
            environment["NOTIFY_SOCKET"] = "@" + self._socket.getsockname()[1:].decode()
            environment["JOURNAL_STREAM"] = f"{journal.st_dev}:{journal.st_ino}"
            python = self.program.with_name("python")
            command = [python, "-c", _PASS_DESCRIPTORS, " ".join(map(str, stored)), *self.command()]
            self.process = subprocess.Popen(command, env=environment, pass_fds=stored, stdout=log, stderr=log)
        wait_until(lambda: "READY=1" in self.messages or self.process.poll() is not None, "the gateway to be ready")
        assert self.process.returncode is None, self.log()

    def _read(self):
        while True:
            message, descriptors, _, _ = socket.recv_fds(self._socket, 4096, 1)
            if not message:
                return
            fields = dict(line.split("=") for line in message.decode().splitlines())
            if "FDSTORE" in fields:
                (self.stored[fields["FDNAME"]],) = descriptors
            elif "FDSTOREREMOVE" in fields:
                os.close(self.stored.pop(fields["FDNAME"]))
            self.messages.append(message.decode())
