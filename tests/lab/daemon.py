"""The life of a server that the lab starts."""

import signal
import subprocess
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from typing import ClassVar

import psutil

from tests.lab.folders import shared_folder
from tests.lab.waiting import wait_until


class Daemon(ABC):
    """A server in a folder of its own. As a context manager it sets itself up, starts, and leaves nothing behind."""

    stop_signal = signal.SIGTERM
    running: ClassVar[list["Daemon"]] = []  # so that a failed test can show their logs

    @abstractmethod
    def configure(self):
        """Write what the server needs into `self.folder`."""

    @abstractmethod
    def command(self):
        """The command that runs the server in the foreground."""

    @abstractmethod
    def is_ready(self):
        """Whether the server answers yet."""

    def __enter__(self):
        with ExitStack() as cleanup:
            self.folder = cleanup.enter_context(shared_folder(self.name))
            self.log_file = self.folder / "output.log"
            self.process = None
            self.configure()
            cleanup.callback(self.stop)
            self.start()
            self.running.append(self)
            cleanup.callback(self.running.remove, self)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    @property
    def name(self):
        return type(self).__name__.lower()

    def log(self):
        return self.log_file.read_text(errors="replace")

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), f"the {self.name} to start")
        if self.process.returncode is not None:
            raise RuntimeError(f"the {self.name} exited with {self.process.returncode}:\n{self.log()}")

    def stop(self):
        """Ask the server to stop, and return its exit code. One that will not is killed, and that is an error."""
        if self.process is None:
            return None
        self.process.send_signal(self.stop_signal)
        try:
            return self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def restart(self):
        self.stop()
        self.start()

    def children(self):
        """The server's own child processes, as `psutil.Process`, oldest first."""
        return sorted(psutil.Process(self.process.pid).children(), key=lambda child: (child.create_time(), child.pid))

    def kill(self):
        """Crash the server and its own children. What those started, such as jobs, lives on."""
        children = self.children()
        self.process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.wait()
        psutil.wait_procs(children, timeout=10)  # until then they hold the ports
