"""`gridgate run` on a machine that shares no files with the head node."""

import pytest

from tests.lab import GRIDGATE, succeeded


@pytest.fixture
def on_the_mac(alice, gateway, tmp_path):
    return lambda *words: alice.run(GRIDGATE, "run", "--ce", gateway.url, "--platform", "macos", *words, cwd=tmp_path)


def test_folders_go_there_and_come_back(on_the_mac, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/file").write_text("text")
    succeeded(on_the_mac("-i", "in", "-o", "out", "cp", "-R", "in", "out"))
    assert (tmp_path / "out/deep/file").read_text() == "text"


def test_a_program_that_the_machine_lacks_ends_the_run_with_the_reason(on_the_mac):
    done = on_the_mac("/no/such/program")
    assert done.returncode == 125
    assert "/no/such/program" in done.stderr
