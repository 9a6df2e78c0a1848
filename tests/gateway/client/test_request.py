import re
from pathlib import Path

import pytest

from gateway.client import JobError, Needs, Proxy, Token, TokenFile, command, from_rsl
from gateway.client.credentials import find_identity
from gateway.languages.rsl.attributes import Attributes
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import SUBMIT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "here/data").mkdir(parents=True)
    for name in ("here/hello", "here/data/in", "hello"):
        (tmp_path / name).write_text(name)
    monkeypatch.chdir(tmp_path / "here")
    for name in ("BEARER_TOKEN", "BEARER_TOKEN_FILE", "X509_USER_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "here"


@pytest.mark.parametrize(
    ("program", "platform", "executable", "is_sent"),
    [
        ("./hello", "macos", "hello", True),
        ("{folder}/hello", "macos", "hello", True),
        ("../hello", "linux", "hello", True),
        ("hostname", "macos", "/usr/bin/env", False),
        ("hostname", "Windows10", "gridgate-search.bat", True),
        ("/bin/date", "macos", "/bin/date", False),
        (r"C:\Windows\notepad.exe", "windows", r"C:\Windows\notepad.exe", False),
    ],
)
def test_a_program_here_is_sent_and_any_other_is_the_machines(program, platform, executable, is_sent, folder):
    request = command([program.format(folder=folder)], Needs([platform]))
    assert Attributes(parse(request.rsl), SUBMIT).text("executable") == executable
    assert list(request.document(None).uploads) == ([executable] if is_sent else [])
    assert ("transfer_executable false" in request.rsl) != is_sent


def test_words_and_variables_stay_text():
    words = ("a b", '")(queue=fork', "$(HOME)", "", "(*")
    given = Attributes(parse(command(["./hello", *words]).having(environment={"A": words[1]}).rsl), SUBMIT)
    assert (given.words("arguments"), given.pairs("environment", "")) == (words, (("A", words[1]),))


@pytest.mark.parametrize("program", ["echo", "tool", "./hello.bat"])
def test_nothing_on_the_command_line_of_a_batch_file_is_special_to_htcondor_or_cmd_exe(program, folder):
    """HTCondor runs `cmd.exe /Q /C "FILE" WORDS`, which any further quote or operator would change."""
    (folder / "hello.bat").touch()
    request = command([program, "a b", '"', "", "&|<>^%!(),;=\t"], Needs(["windows"]))
    for word in Attributes(parse(request.rsl), SUBMIT).words("arguments"):
        assert re.fullmatch(r"[\w+./:-]+", word, re.ASCII)
    with pytest.raises(JobError, match="line break"):
        command([program, "a\nb"], Needs(["windows"]))


def test_inputs_keep_their_paths_and_two_of_one_name_are_refused():
    assert set(command(["./hello"]).having(inputs=["data", "hello"]).uploads) == {"hello", "data/in"}
    with pytest.raises(JobError, match="would both be the job's hello"):
        command(["./hello"]).having(inputs=["../hello"])


def test_rsl_sends_the_files_that_it_names_here_and_keeps_its_output():
    request = from_rsl("&(rsl_substitution=(D data))(executable=hello)(stdin=$(D)/in)(stdout=o)(arguments=$(HOME))")
    assert (set(request.uploads), request.results) == ({"hello", "data/in"}, {"o": Path("o")})
    assert request.rsl.endswith('(stderr="gridgate.err")')


def test_credentials_are_found_in_order(monkeypatch, tmp_path):
    usual = tmp_path / f"bt_u{tmp_path.stat().st_uid}"
    usual.write_text("a.b.c\r\n")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    assert find_identity().read() == "a.b.c"
    for name, expected in [
        ("X509_USER_PROXY", Proxy(Path("x"))),
        ("BEARER_TOKEN_FILE", TokenFile(Path("x"))),
        ("BEARER_TOKEN", Token("x")),
    ]:
        monkeypatch.setenv(name, "x")
        assert find_identity() == expected


def test_a_token_that_could_end_its_header_is_refused_and_not_shown():
    with pytest.raises(JobError, match="characters that no token has") as refusal:
        Token("secret\r\nHost: x").read()
    assert "secret" not in f"{refusal.value} {Token('secret')!r}"


def test_a_command_is_spelt_as_before_so_that_its_key_still_matches():
    request = command(["date", "-u"], Needs("macos", cores=2, wall_seconds=61))
    assert request.having(stdin="hello", environment={"A": "1", "B": ""}).rsl == (
        '&(executable="/usr/bin/env")(arguments="date" "-u")(condor_submit=(transfer_executable false))'
        '(stdout="gridgate.out")(stderr="gridgate.err")(platform="macos")(cores="2")(max_wall_time="2")'
        '(stdin="hello")(environment=("A" "1")("B" ""))'
    )


def test_rsl_is_sent_as_written_unless_part_of_it_is_replaced():
    text = "& (* mine *) (executable = $(HOME)/x)\n  (colour = red)"
    assert from_rsl(text).needing(Needs(cores=2)).having(stdin="hello").rsl.startswith(text)


def test_needs_replace_only_those_that_are_given_and_software_adds_up():
    request = command(["date"], Needs(["linux"], ["gcc"], cores=2, gpus=1)).needing(Needs(software="R", cores=4))
    assert request.needs == Needs(["linux"], ["gcc", "R"], cores=4, gpus=1)


def test_an_htcondor_command_is_found_by_its_name_and_not_in_other_text():
    rsl = "&(rsl_substitution=(P Periodic_Release))(executable=hello)(condorsubmit=($(P) true))"
    assert from_rsl(rsl).has_condor_command("periodic_release")
    assert not command(["echo", "periodic_release"]).has_condor_command("periodic_release")
