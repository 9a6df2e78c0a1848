"""The summary on terminals of any width and encoding."""

import io

import pytest
from rich.console import Console

from infoprovider.formats.table import print_summary
from tests.infoprovider.ads import NOW, recorded_summary


def printed(width, now=NOW):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    print_summary(Console(file=stream, width=width), recorded_summary(), now, details=False)
    stream.seek(0)
    return stream.read()


@pytest.mark.parametrize("width", [30, 40, 50, 60, 70, 80])
def test_every_platform_is_named_whole_with_its_figures(width):
    text = printed(width)
    assert all(each.name in text for each in recorded_summary().platforms)
    assert "unavailable" in text.lower()
    assert max(map(len, text.splitlines())) <= width


def test_a_recording_is_given_no_age():
    assert "seconds old" in printed(80)
    assert "seconds old" not in printed(80, now=None)
