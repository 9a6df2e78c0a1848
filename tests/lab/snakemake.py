"""The environment that has Snakemake and PyPI's drmaa."""

from tests.lab.folders import CACHE
from tests.lab.needs import need


def snakemake_environment():
    """Return its folder."""
    need((CACHE / "snakemake/made-from").exists(), "needs Snakemake, which tests/run installs as root")
    return CACHE / "snakemake"
