"""HTCondor submit files, with HTCondor's own reading as the oracle where it has one."""

import random
import re
import shlex

import pytest

from gateway.client import JobError, from_submit_file
from gateway.client.submit_file.macros import split_arguments, split_environment
from gateway.client.submit_file.statements import queued_jobs
from gateway.languages.rsl.attributes import Attributes
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import SUBMIT

HELLO = "Executable = hello\nUniverse = vanilla\nOutput = hello.out\nLog = hello.log\nQueue\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("hello", "a.dat", "b.dat", "data/x", "data/deep/y"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfone, 1 2\r\n\r\ntwo 3\r\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def attributes(request):
    return Attributes(parse(request.rsl), SUBMIT)


def one(lines):
    (request,) = from_submit_file(f"executable = hello\n{lines}\nqueue")
    return request


def test_the_classic_file_sends_its_program_and_gets_its_output_and_log_back():
    (request,) = from_submit_file(HELLO)
    assert request.rsl == '&(executable="hello")(stdout="hello.out")(stderr="gridgate.err")'
    assert list(request.uploads) == ["hello"]
    assert (str(request.results["hello.out"]), str(request.log)) == ("hello.out", "hello.log")


@pytest.mark.parametrize(
    "saved",
    [
        HELLO.replace("\n", "\r\n"),
        HELLO.replace("\n", "\r"),
        "\ufeff" + HELLO,
        HELLO.rstrip(),
        HELLO.replace(" = ", "\t=").replace("\n", "  \n\n\t"),
        "# hello\n" + HELLO.replace("Queue", "  # now\nQUEUE 1").replace("Output", "OUTPUT"),
        HELLO.replace("= hello.out", "= \\\r\n# the name\n   hello.out"),
        "base = hello\n" + HELLO.replace("= hello", "= $(BASE)"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved_or_typed(saved):
    assert from_submit_file(saved) == from_submit_file(HELLO)


@pytest.mark.parametrize(
    "text",
    [
        "arguments = $(Process) $(step)\nqueue 3",
        "n = 2\narguments = a\narguments = $(arguments) $(x:b) $(DOLLAR)\nqueue $(n)",
        "arguments = $(later)\nlater = z\nqueue",
        "arguments = $(item) $(step) $(itemindex)\nqueue 2 in (a, b c)",
        "arguments = $(b) $(a)\nqueue a,b from (\n  x, 1 2\n  y 3\n)",
        "arguments = $(f)\nqueue f matching files *.dat",
        "arguments = one \\\n    two\\\nthree\nqueue",
    ],
)
def test_macros_and_queue_statements_give_what_htcondor_gives(text, folder, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    htcondor2 = pytest.importorskip("htcondor2")
    text = f"executable = /bin/true\n{text}\n"
    submit = htcondor2.Submit(text)
    count = re.search(r"queue (\d|\$\(n\))", text)
    steps = int(count[1].replace("$(n)", "2")) if count else 1
    rows = list(submit.itemdata() or [{}])
    expected = []
    for index, row in enumerate(rows):
        for step in range(steps):
            numbers = {"Process": len(expected), "Step": step, "ItemIndex": index}
            values = {key: submit[key] for key in submit} | (row if isinstance(row, dict) else {"Item": row}) | numbers
            expected.append(htcondor2.Submit({key: str(value) for key, value in values.items()}).expand("arguments"))
    assert [job["arguments"].value for job in queued_jobs(text, folder, 1)] == expected


def test_each_queue_statement_takes_the_commands_before_it_and_items_may_come_from_a_file():
    requests = from_submit_file(
        "executable=hello\narguments=x\nqueue\narguments=$(b) $(a) $(ProcId)\nqueue a b from list"
    )
    words = [attributes(each).words("arguments") for each in requests]
    assert words == [("x",), ("1", "2", "one", "1"), ("3", "two", "2")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a  b\t'c d'", ["a", "b", "'c", "d'"]),
        (r"say \"hi\" C:\dir", ["say", '"hi"', r"C:\dir"]),
        ("\"a 'b c' 'it''s' \"\"q\"\" '' x'y z'\"", ["a", "b c", "it's", '"q"', "", "xy z"]),
        ('""', []),
        ("a\xa0b", ["a\xa0b"]),
        ('"a\xa0b"', ["a\xa0b"]),
    ],
)
def test_arguments_are_read_in_the_old_syntax_and_the_new(text, words):
    assert split_arguments(text) == words


def test_any_words_survive_the_new_syntax():
    chance = random.Random(7)
    for _ in range(500):
        words = ["".join(chance.choices("a '\"\\\té", k=chance.randrange(6))) for _ in range(chance.randrange(4))]
        quoted = " ".join("'" + word.replace("'", "''") + "'" for word in words)
        assert split_arguments('"' + quoted.replace('"', '""') + '"') == words, shlex.join(words)


def test_any_text_gives_requests_or_an_error_in_words():
    chance = random.Random(11)
    pieces = [*"\n\n\n =$()\\\"',#/\0", "queue", "in", "from", "matching", "2", "a", "arguments", "input", "output"]
    outcomes = set()
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=chance.randrange(8)))
        try:
            outcomes.add(bool(from_submit_file(f"executable = hello\n{text}\nqueue")))
        except JobError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_the_environment_is_read_in_both_syntaxes():
    assert split_environment("A=1; B=x y") == split_environment("\"A=1 B='x y'\"") == {"A": "1", "B": "x y"}


def test_files_take_the_names_that_htcondor_gives_them_at_each_end():
    request = one(
        "transfer_input_files = data/deep, data/, https://example.org/z\ninput = a.dat\noutput = o/1\nerror = e/1\n"
        'transfer_output_files = out/r, s\ntransfer_output_remaps = "s = kept/s.1"'
    )
    assert set(request.uploads) == {"hello", "deep/y", "x", "a.dat"}
    assert attributes(request).pairs("file_stage_in", "") == (("https://example.org/z", "z"),)
    places = {name: str(path) for name, path in request.results.items()}
    assert places == {"out/r": "r", "s": "kept/s.1", "1": "o/1", "stderr-1": "e/1"}


def test_other_commands_go_to_the_gateway_and_a_macro_of_ones_own_does_not():
    request = one('size = 2\nrequest_cpus = $(size)\n+Project = "x"\nRequestMemory = $(request_cpus)GB\ngetenv = false')
    expected = {"request_cpus": "2", "+Project": '"x"', "request_memory": "2GB"}
    assert dict(attributes(request).pairs("condor_submit", "")) == expected


@pytest.mark.parametrize("name", ["notify_user", "output_destination", "max_idle", "x509userproxy", "request_fpgas"])
def test_a_command_that_is_also_used_as_a_macro_is_not_dropped(name):
    assert attributes(one(f"{name} = 1\narguments = $({name})")).pairs("condor_submit", "") == ((name, "1"),)


def test_a_commands_own_name_wins_over_its_attributes_as_in_htcondor():
    assert attributes(one("arguments = a\nargs = b")).words("arguments") == ("a",)


def test_a_program_of_the_systems_is_sent_if_the_file_says_so():
    assert list(one("executable = /bin/true\ntransfer_executable = true").uploads) == ["true"]


def test_a_remap_applies_to_a_stream_and_may_have_escapes():
    request = one('output = o\ntransfer_output_remaps = "o = kept/o; a\\=b = c\\;d"')
    assert str(request.results[attributes(request).text("stdout")]) == "kept/o"
    assert str(request.results["a=b"]) == "c;d"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("getenv = True", "line 2: getenv: this machine's environment"),
        ("arguments = $RANDOM_CHOICE(1,2)", r"line 2: arguments: \$RANDOM_CHOICE\(\) is not supported"),
        ("arguments = $$(OpSys)", r"line 2: arguments: \$\$\(\) is not supported"),
        ("output = $(HOSTNAME).out", r"line 2: output: \$\(HOSTNAME\) is not defined"),
        ('arguments = "a \'b"', "line 2: arguments: a single quote is never closed"),
        ("if defined x", "line 2: `if` is not supported"),
        ("include : more", "line 2: `include` is not supported"),
        ("input = nowhere", "line 2: input: input nowhere: No such file"),
        ("queue x from ls |", "line 2: queue: a slice, or a command"),
        ("queue 10001", "more than 10000 jobs"),
        ("a = $(b)\nb = $(a)", "a macro is defined by itself"),
        ("a = xx\n" + "a = $(a)$(a)\n" * 30, "grows to more than"),
        ("a0 = xx\n" + "".join(f"a{n + 1} = $(a{n})$(a{n})\n" for n in range(30)), "macros come to more than"),
        ("output = o\ntransfer_output = false", "line 3: transfer_output: .*not supported"),
        ("run it", "line 2: expected `command = value` or `queue`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_line(lines, message):
    with pytest.raises(JobError, match=message):
        one(lines)
