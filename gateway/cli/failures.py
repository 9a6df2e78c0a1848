"""Turning a command's errors into a message and an exit code."""

import io
import signal
import sys
from typing import Any

import click

from infoprovider.errors import PoolError
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError

NO_EXIT_CODE = 125
"""The exit code for a failure that is not the job's own. `env` and `timeout` use the same."""

_ADVICE = {
    Cause.UNKNOWN_JOB: "`gridgate jobs` lists yours.",
    Cause.NO_MACHINE: "`gridgate info --ce URL` shows a site's machines, and `gridgate sites` all that are known.",
}


class Command(click.Command):
    """A command that prints an error as a message. After Ctrl-C it exits with 130, as a shell would."""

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
    """A command that exits with a job's code, and so needs a distinct code for its own failures."""

    failure_code = NO_EXIT_CODE
