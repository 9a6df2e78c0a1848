"""What a test needs of the machine. A lack skips the test, except in CI, where it fails it."""

import os
import pwd
import shutil

import pytest

IN_CI = os.environ.get("CI") == "true"
NOT_OURS = "which this project may not hand on"  # ends the one reason for a skip that CI accepts
IS_ROOT = os.geteuid() == 0


def need(condition, reason):
    __tracebackhide__ = True
    if condition:
        return
    if IN_CI:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need_root(purpose):
    __tracebackhide__ = True
    need(IS_ROOT, f"needs root, for {purpose}")


def need_programs(*names):
    __tracebackhide__ = True
    for name in names:
        need(shutil.which(name), f"needs {name}, which tests/run installs as root")


def need_in_jobs(name):
    """A job has the system's PATH, so it cannot find what a user has unpacked."""
    __tracebackhide__ = True
    need(shutil.which(name, path=os.defpath), f"needs {name} on a job's PATH, where tests/run installs it as root")


def need_accounts(*names):
    __tracebackhide__ = True
    known = {account.pw_name for account in pwd.getpwall()}
    for name in names:
        need(name in known, f"needs the account {name}, which tests/run makes")
