"""`gridgate rank` on saved ads. tests/peers/test_condor_scarcity.py gives its settings to a real negotiator."""

import json

from click.testing import CliRunner

from gateway.cli.commands.rank import command
from tests.infoprovider.ads import static


def rank(tmp_path, ads):
    (dump := tmp_path / "ads.json").write_text(json.dumps(ads))
    return CliRunner().invoke(command, ["--ads", str(dump)])


def test_steps_lie_only_between_machines_that_really_differ(tmp_path):
    sizes = [(15900, 25000), (16000, 25500), (20000, 24000), (64000, 40000)]
    ads = [static(f"n{mips}", memory=memory, Mips=mips) for memory, mips in sizes]
    lines = rank(tmp_path, ads).output.splitlines()
    assert "GRIDGATE_MEMORY_STEP = ((My.TotalMemory ?: 0) > 24000)" in lines
    assert any(line.startswith("GRIDGATE_SPEED_STEP = (((My.Mips ?: 0) > 32500)) *") for line in lines)


def test_a_pool_of_one_kind_of_machine_has_no_steps(tmp_path):
    assert "GRIDGATE_MEMORY_STEP = 0\n" in rank(tmp_path, [static("a"), static("b")]).output


def test_an_empty_pool_is_an_error(tmp_path):
    result = rank(tmp_path, [])
    assert (result.exit_code, "no HTCondor machines" in result.output) == (1, True)
