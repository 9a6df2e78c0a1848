"""`gridgate rsl` with a real pool. tests/gateway/cli/test_rsl.py has the rest."""

from tests.gateway.cli.test_rsl import WINDOWS, error, requirements, rsl

__all__ = ["rsl"]


def test_with_a_pool_a_request_is_compared_with_its_machines(rsl, pool):
    config = f'condor.config = "{pool.config}"'
    assert '"WINNT51"' in requirements(rsl(WINDOWS, "--submit", config=config))
    assert "SOLARIS" in error(rsl(WINDOWS.replace("WINNT51", "SOLARIS"), config=config))
