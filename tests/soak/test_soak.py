import pytest

from tests.soak.rounds import soak


@pytest.mark.timeout(400)
def test_every_job_has_its_true_end_after_one_fault_of_each_kind(credentials):
    assert soak(credentials, seed=1, rounds=13, longest_seconds=2) > 20
