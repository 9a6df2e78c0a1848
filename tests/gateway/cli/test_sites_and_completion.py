"""Named sites, and Tab in a real bash."""

import os
import pty
import re
import select
import socket
import subprocess

import pytest
from click.shell_completion import ShellComplete

from gateway.cli import COMMANDS, main
from tests.lab import GRIDGATE, need_programs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lab = https://ce", "sites.toml: Invalid value (at line 1, column 7)"),
        ('[lab]\nurl = "https://ce"', "sites.toml: lab: each line is like"),
        ('lab = "http://ce"', "sites.toml: lab: 'http://ce' is not a gateway's address"),
    ],
)
def test_a_mistake_in_the_sites_file_is_told_with_its_place(gridgate, home, text, message):
    (home / "gridgate/sites.toml").write_text(text)
    assert message in gridgate("jobs", "--ce", "lab").stderr


def test_a_mistyped_site_gets_a_suggestion(gridgate, home, monkeypatch):
    def unknown(*_arguments):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    (home / "gridgate/sites.toml").write_text('campus = "https://ce.test"')
    assert "did you mean campus?" in gridgate("jobs", "--ce", "campsu").stderr


@pytest.fixture
def tab(home):
    """Types a line and Tab into an interactive bash, and returns what the line has become."""
    need_programs("bash")
    (home / "rc").write_text(
        f'PATH={GRIDGATE.parent}:$PATH; eval "$(gridgate completion bash)"\n'
        r"""bind -x '"\C-t": printf "<%s>\n" "$READLINE_LINE"; READLINE_LINE='; PS1='ready '"""
    )
    ours, theirs = pty.openpty()

    def read(pattern):
        text = ""
        while not (found := re.search(pattern, text, re.DOTALL)):
            assert select.select([ours], [], [], 60)[0], text
            text += os.read(ours, 4096).decode()
        return found

    def complete(line):
        os.write(ours, f"{line}\t\x14".encode())
        return read(r"<(gridgate.*)>.*ready ")[1]

    environment = os.environ | {"TERM": "dumb", "INPUTRC": os.devnull, "HISTFILE": os.devnull}
    options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": environment, "start_new_session": True}
    with subprocess.Popen(["bash", "--rcfile", "rc", "-i"], **options) as bash:
        try:
            read("ready ")
            yield complete
        finally:
            bash.kill()
            os.close(ours)
            os.close(theirs)


def test_tab_completes_in_bash(gridgate, lab, local_gateway, tab, home):
    job = gridgate("submit", "--ce", "lab", "true").stdout[:8]
    url = f"https://localhost:{local_gateway.https_port}"
    (home / "reference.dat").touch()
    for typed, rest in [
        ("gridgate stat", "us"),
        ("gridgate run --ce l", "ab"),
        ("gridgate info --ce l", "ab"),
        ("gridgate run -i refer", "ence.dat"),
        (f"gridgate run --ce {url} --platform=an", "y"),
        (f"gridgate why --ce={url} {job[:2]}", job[2:]),
        ("gridgate cancel ", job),
    ]:
        assert tab(typed) == f"{typed}{rest} "


def test_every_command_that_takes_a_gateway_completes_its_name(home):
    (home / "gridgate/sites.toml").write_text('campus = "https://ce.test"')
    shell = ShellComplete(main, {}, "gridgate", "")
    names = [name for name in COMMANDS if any("--ce" in each.opts for each in main.get_command(None, name).params)]
    offered = {name: [item.value for item in shell.get_completions([name, "--ce"], "c")] for name in names}
    assert offered == {name: ["campus"] for name in (*names, "info", "routes")}


def test_tab_gives_up_on_a_gateway_that_does_not_answer(tab):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        typed = f"gridgate why --ce 127.0.0.1:{silent.getsockname()[1]} 5d"
        assert tab(typed) == typed
