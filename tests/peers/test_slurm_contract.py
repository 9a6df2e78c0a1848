"""The job managers' contract on Slurm. With no server, the job manager lists the queue by itself."""

import pytest

from jobmanagers.slurm.backend import SlurmBackend
from jobmanagers.slurm.settings import SlurmSettings
from tests.jobmanagers.contract import Contract


class TestSlurm(Contract):
    backend = "slurm"

    @pytest.fixture
    def create_manager(self, slurm):
        return SlurmBackend(SlurmSettings(slurm.config, reconcile_seconds=0.05)).resolve().create_manager
