"""The job managers' contract on HTCondor. test_condor_manager.py runs this file as a user, with CONDOR_CONFIG set."""

import pytest

from jobmanagers.condor.backend import CondorBackend
from jobmanagers.condor.settings import CondorSettings
from tests.jobmanagers.contract import Contract


class TestCondor(Contract):
    backend = "condor"

    @pytest.fixture
    def create_manager(self):
        return CondorBackend(CondorSettings(reconcile_seconds=1, scarce_wait_seconds=0)).create_manager
