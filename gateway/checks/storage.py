"""The check of the tools that copy a job's URLs."""

from collections.abc import Iterator

from gateway.agent.globus_tools import find_program
from gateway.checks.accounts import mapped_accounts, succeeds_as
from gateway.config import Config
from gateway.server.jobs.context import site_environment
from jobmanagers.findings import Finding, ok, problem


def tools(config: Config) -> Iterator[Finding]:
    """Check that the programs in `storage.tools` are installed, and that a job's account can run them."""
    environment = site_environment(config)
    accounts = mapped_accounts(config)[:1]
    for tool in config.storage.tools:
        urls = f"{', '.join(tool.schemes)} URLs"
        for name in dict.fromkeys(command[0] for command in tool.commands):
            path = find_program(name, environment)
            if not path:
                remedy = "install it, or give its absolute path in storage.tools"
                yield problem(f"{name} is missing or not executable, so jobs with {urls} are refused", remedy)
            elif not all(succeeds_as(account, config, ["test", "-x", path]) for account in accounts):
                yield problem(f"{accounts[0].name} cannot run {path}", "let every account run it")
            else:
                yield ok(f"{path} copies {urls}")
