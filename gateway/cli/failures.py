"""What goes wrong in a command, as a message and an exit code."""

import io
import signal
import sys
from typing import Any

import click

from infoprovider.errors import PoolError
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError

NO_EXIT_CODE = 125
"""As with `env` and `timeout`: the exit code when the fault is not the job's own."""

_ADVICE = {
    Cause.UNKNOWN_JOB: "`gridgate jobs` lists yours.",
    Cause.NO_MACHINE: "`gridgate info --ce URL` shows a site's machines, and `gridgate sites` all that are known.",
}


class Command(click.Command):
    """Turns a fault into a message, and Ctrl-C into an exit code that a job's own is not taken for."""

    failure_code = 1

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JobError as error:
            message = f"{error}\n{_ADVICE.get(error.fault.cause, '')}"
        except PoolError as error:
            message = str(error)
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:  # Connections raise `JobError`, so one with no file is about the command's own output.
            message = f"{error.filename or 'cannot write the output'}: {error.strerror}"
            sys.stdout = io.StringIO()  # Python would try to flush it once more, and change the exit code.
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        click.ClickException("\n".join(map(printable, message.strip().split("\n")))).show()
        sys.exit(self.failure_code)


class WaitingCommand(Command):
    """One that exits with a job's code."""

    failure_code = NO_EXIT_CODE
