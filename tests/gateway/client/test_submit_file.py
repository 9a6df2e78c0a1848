"""HTCondor submit files. tests/peers/test_submit_language.py compares generated ones with condor_submit."""

import os
import random
import shlex
from pathlib import Path

import pytest

from gateway.client import JobError, Needs, from_submit_file
from gateway.client.submit_file.expressions import as_text, evaluate
from gateway.client.submit_file.sources import decode
from gateway.client.submit_file.words import split_arguments, split_environment
from gateway.languages.rsl.attributes import Attributes
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import SUBMIT
from jobmanagers.arrays import read_numbers
from tests.lab.submit_files import tasks_of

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


def one(lines, **options):
    (request,) = from_submit_file(f"executable = hello\n{lines}\nqueue", **options)
    return request


def arrays(lines):
    return from_submit_file(f"executable = hello\n{lines}", as_arrays=True)


def warnings_of(lines):
    said = []
    one(lines, warn=said.append)
    return said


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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_may_be_in_the_encoding_that_its_editor_chose(encoding):
    assert from_submit_file(decode(f"# café\n{HELLO}".encode(encoding))) == from_submit_file(HELLO)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("n = $INT(Process,%02d)\narguments = $(n)\nqueue 2", ["00", "01"]),
        ("arguments = $Fn(f)\nqueue f matching files *.dat", ["a", "b"]),
        ("arguments = $(d)x\nqueue d matching dirs d*", ["data/x"]),
        ("arguments = $$([$(Process) + 1]) $$([ProcId * 2])\nqueue 2", ["1 0", "2 2"]),
        ("+N = 2\nrequest_memory = 1GB\narguments = $$(Cpus) $$([TARGET.Memory / N])\nqueue", ["1 512"]),
        ("queue arguments from (\n  a b\n\n  # no\n  c\n)", ["a b", "c"]),
        ("x1 = p\nx2 = q\narguments = $(x$(item))\nqueue in 1 2", ["p", "q"]),
        ("arguments = $(b)\nqueue from table(sep=;) (\n a;b\n 1;2, 3\n)", ["2, 3"]),
        ('n = 3\nif $(n) * 2 > 5 && "a" == "A"\narguments = big\nendif\nqueue', ["big"]),
        ("arguments = a \\\n# b\nqueue", ["a"]),
        ("arguments = a\nqueue 0\narguments = $(Process)\nqueue", ["0"]),
        ("shell = echo $(date +%s) $(Process) > x\nqueue", ["-c echo $(date +%s) 0 > x"]),
    ],
)
def test_macros_and_queue_statements_give_each_job_its_arguments(text, arguments):
    for requests in (from_submit_file(f"executable = hello\n{text}"), arrays(text)):
        assert [" ".join(task.arguments) for request in requests for task in tasks_of(request)] == arguments


def test_expressions_have_the_values_that_htcondor_gives_them():
    classad2 = pytest.importorskip("classad2")
    chance = random.Random(5)
    operators = ["+", "-", "*", "/", "<", ">=", "==", "!=", "=?=", "&&", "||"]

    def expression(depth):
        if not depth:
            return chance.choice(["0", "1", "7", "-3", "2.5", "Unknown", "(1 < 2)"])
        a, b, c = (expression(chance.randrange(depth)) for _ in range(3))
        forms = [f"{a} {chance.choice(operators)} {b}"] * 4 + [f"({a})", f"({a} > 1 ? {b} : {c})", f"isUndefined({a})"]
        return chance.choice(forms)

    for text in (expression(3) for _ in range(1000)):
        expected = classad2.ExprTree(text).eval()
        if expected is classad2.Value.Error or "/ 0" in text:
            continue
        assert as_text(evaluate(text)) == as_text(None if expected is classad2.Value.Undefined else expected), text


@pytest.mark.parametrize(
    "text",
    [
        'replace("a", "banana", "o")', 'replaceAll("A", "banana", "o", "i")', 'regexp("^b", "abc")', 'strcmp("a", "b")',
        'join("-", {1, "a"})',
        "avg({1, 2})", "sum({1, 2})", "quantize(5, 4)", "quantize(5, {2, 8})", "isInteger(1.0)", "isError(1 / 0)",
        'int("12") % -5', "Unknown ?: 2 + 3", "1 << 4 | 3 & ~1", 'toLower(substr("ABCD", -3, -1))', "real(3)",
    ],
)  # fmt: skip
def test_functions_give_what_htcondors_give(text):
    assert as_text(evaluate(text)) == as_text(pytest.importorskip("classad2").ExprTree(text).eval())


def test_random_values_differ_between_jobs_and_repeat_with_the_cluster():
    text = "executable = hello\narguments = $RANDOM_INTEGER(10, 9990, 10) $RANDOM_CHOICE(a, b)\nqueue 50"
    first, again, other = ([job.arguments for job in from_submit_file(text, cluster=n)] for n in (1, 1, 2))
    assert first == again != other
    assert {letter for _, letter in first} == {"a", "b"}
    assert {int(number) for number, _ in first} <= set(range(10, 10000, 10))


def test_a_command_gives_lines_or_items_and_its_output_can_be_kept(folder):
    (folder / "make").write_text("#!/bin/sh\necho run >> runs; echo word = $1\n")
    (folder / "make").chmod(0o755)
    text = "include command into kept : make w\narguments = $(word) $(n)\nqueue n from seq 2 |"
    for _ in range(2):
        assert [task.arguments for task in tasks_of(*arrays(text))] == [["w", "1"], ["w", "2"]]
    assert (folder / "runs").read_text() == "run\n"


def test_a_large_queue_is_one_array_whose_task_numbers_are_the_processes():
    (request,) = arrays("arguments = $(Process)\noutput = out/$(Process).txt\nmax_materialize = 7\nqueue 500000")
    assert (request.array.tasks, request.array.throttle, request.array.variables) == ("0-499999", 7, {})
    assert (request.arguments, str(request.results[request.stdout])) == (["{task}"], "out/{task}.txt")


def test_each_task_gets_only_its_own_inputs():
    (request,) = arrays("transfer_input_files = $(f), data/deep\nqueue f in a.dat b.dat")
    assert [set(task.uploads) for task in tasks_of(request)] == [{"hello", "deep/y", f} for f in ("a.dat", "b.dat")]


@pytest.mark.parametrize(
    "lines",
    [
        "request_cpus = $(Process) + 1\nqueue 2",
        "arguments = {task} $(Process)\nqueue 2",
        "queue arguments from (\n a\n b c\n)",
        "environment = V$(Process)=1\nqueue 2",
        "transfer_input_files = $(item)/\nqueue in data other",
    ],
)
def test_jobs_that_placeholders_cannot_carry_stay_separate(lines, folder):
    (folder / "other").mkdir()
    (folder / "other/x").touch()
    assert [request.array for request in arrays(lines)] == [None, None]


def test_jobs_in_folders_of_their_own_are_one_array_though_their_files_have_one_name(folder):
    (folder / "data/deep/x").touch()
    (folder / "data/other").mkdir()
    (folder / "data/other/x").touch()
    (request,) = arrays("initialdir = data/$(item)\ninput = x\noutput = x\nqueue in deep other")
    for task, name in zip(tasks_of(request), ("deep", "other"), strict=True):
        assert (task.uploads[task.stdin], len(task.uploads)) == (Path("data", name, "x"), 2)
        assert task.results == {"stdout-x": Path("data", name, "x")}


def test_many_jobs_of_a_few_kinds_are_an_array_for_each_kind(folder):
    (folder / "rows").write_text("".join(f"{n % 2 + 1} -n {n}{' -v' * (n % 3 == 0)}\n" for n in range(12_000)))
    requests = arrays("output = $(Process)\nqueue request_cpus, arguments from rows")
    tasks = {task.process: task for request in requests for task in tasks_of(request)[-3:]}
    assert (len(requests), sum(len(read_numbers(each.array.tasks)) for each in requests)) == (4, 12_000)
    for n, task in tasks.items():
        assert " ".join([task.condor_submit["request_cpus"], *task.arguments, task.stdout]) == (
            f"{n % 2 + 1} -n {n}{' -v' * (n % 3 == 0)} {n}"
        )


def test_a_program_for_each_platform_sends_every_build_and_asks_for_their_machines(folder):
    for build in ("sim.LINUX.X86_64", "sim.WINDOWS.X86_64", "sim.c.orig"):
        (folder / build).touch()
    request = one("executable = sim.$$(OpSys).$$(Arch)\narguments = $$(OPSYS)\nrequirements = Memory > 1")
    (task,) = tasks_of(request, opsys="WINDOWS", arch="X86_64")
    assert set(request.uploads) == {"sim.LINUX.X86_64", "sim.WINDOWS.X86_64"}
    assert (task.executable, list(task.uploads), task.arguments) == (
        "sim.WINDOWS.X86_64",
        [task.executable],
        ["WINDOWS"],
    )
    assert request.condor_submit["requirements"] == (
        '(Memory > 1) && ((TARGET.opsys == "LINUX" && TARGET.arch == "X86_64") '
        '|| (TARGET.opsys == "WINDOWS" && TARGET.arch == "X86_64"))'
    )


@pytest.mark.parametrize(
    ("wanted", "sent"),
    [
        ("True", {"RUN", "RUN_NAME", "OTHER"}),
        ("run*, !*NAME", {"RUN"}),
        ("!RUN*", {"OTHER"}),
        ("PATH RUN_TOKEN X509_USER_PROXY BEARER_TOKEN", {"PATH", "RUN_TOKEN"}),
        ("false", set()),
    ],
)
def test_getenv_says_what_it_sends_and_keeps_secrets_and_paths_here(wanted, sent, monkeypatch):
    names = "RUN RUN_NAME OTHER RUN_TOKEN AWS_SECRET_ACCESS_KEY BEARER_TOKEN X509_USER_PROXY PATH HOME LD_PRELOAD"
    monkeypatch.setattr(os, "environ", dict.fromkeys(names.split(), "v") | {"DB": "postgres://me:word@host/db"})
    said = []
    assert set(one(f"getenv = {wanted}", warn=said.append).environment) == sent
    assert all(f"the job gets {', '.join(sorted(sent))} from here" in message for message in said)
    assert len(said) == (wanted != "false")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            "requst_memory = 2GB",
            "line 2: requst_memory: this is not a command, and nothing uses it; did you mean request_m",
        ),
        ("request_cpu = 2", "did you mean request_cpus?"),
        ("output = $(HOSTNAME).out", "line 2: output: $(HOSTNAME) is not defined, so it is empty"),
        ("notify_user = me@example.org", "line 2: notify_user: this is left out"),
        ("require_gpus = Capability > 7", "no effect unless the job asks for a GPU"),
        ("warning : take care", "line 2: take care"),
    ],
)
def test_a_line_that_has_no_effect_is_named_and_is_not_sent(lines, message):
    (said,) = warnings_of(lines)
    assert message in said
    assert not one(lines).condor_submit


def test_variables_that_are_used_and_commands_for_condor_submit_itself_pass_in_silence():
    assert not warnings_of("size = 2\nrequest_cpus = $(size)\nmax_idle = 5\ncopy_to_spool = false")


@pytest.mark.parametrize(
    ("given", "amount"),
    [
        ("ifThenElse(MemoryUsage =!= undefined, 2 * MemoryUsage, 512)", "512"),
        ("RequestCpus * Each\nrequest_cpus = 2 * 2\n+Each = 100", "400"),
        ("1000 * (NumJobStarts + 1)", "1000"),
        ("max({1024, MemoryUsage})", "1024"),
        ("1GB, 4GB", "1GB"),
    ],
)
def test_a_request_that_is_an_expression_asks_for_its_first_value(given, amount):
    assert one(f"request_memory = {given}").condor_submit["request_memory"] == amount


def test_a_choice_of_gpus_holds_if_an_option_asks_for_one():
    request = one("gpus_minimum_memory = 40GB")
    assert "40GB" not in request.rsl
    assert '("gpus_minimum_memory" "40GB")' in request.needing(Needs(gpus=1)).rsl


def test_retries_are_the_gateways_unless_only_htcondor_knows_their_rule():
    assert (one("max_retries = 1 + 2").retries, one("max_retries = 3").condor_submit) == (3, {})
    with_rule = one("max_retries = 3\nsuccess_exit_code = 2")
    assert (with_rule.retries, with_rule.condor_submit["max_retries"]) == (0, "3")


def test_a_proxy_is_delegated_and_never_uploaded():
    request = one("x509userproxy = a.dat")
    assert (request.delegate, list(request.uploads), request.condor_submit) == (True, ["hello"], {})


def test_a_name_that_is_too_long_for_a_file_is_not_found_here():
    name = "9" * 300
    assert one(f"container_image = {name}").condor_submit["container_image"] == name
    with pytest.raises(JobError, match="line 2"):
        one(f"include command into {name} : true")


@pytest.mark.parametrize("lines", ["container_image = data/x", "universe = java\njar_files = data/x"])
def test_an_image_or_a_jar_file_that_is_here_is_sent(lines):
    request = one(lines)
    assert "x" in request.uploads
    assert "x" in request.condor_submit.values()


@pytest.mark.parametrize(
    "line", ['transfer_output_remaps = "r = https://example.org/r"', "output_destination = https://example.org/"]
)
def test_an_output_for_a_url_is_a_stage_out(line):
    request = one(f"transfer_output_files = r\n{line}")
    assert attributes(request).pairs("file_stage_out", "") == (("r", "https://example.org/r"),)


def test_a_dot_as_an_output_brings_back_the_new_files():
    request = one("transfer_output_files = ., r")
    assert (request.outputs, request.new_files_to) == (["r"], Path())


def test_a_stream_that_is_also_listed_as_an_output_is_one_file():
    request = one("output = o\ntransfer_output_files = o, r")
    assert (request.stdout, request.outputs, str(request.results["o"])) == ("o", ["r"], "o")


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
    pieces += [
        "\narguments = ",
        "\nqueue ",
        "\nif ",
        "\nendif",
        "$INT(",
        "$Fdx(",
        "$CHOICE(",
        "$(a",
        "[",
        ":",
        "]",
        " table",
    ]
    outcomes = set()
    for _ in range(4000):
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


@pytest.mark.parametrize("name", ["output_destination", "cron_minute", "request_fpgas"])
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
        ("arguments = $$(Name)", r"line 2: arguments: .* only \$\$\(OpSys\) and .*_CONDOR_MACHINE_AD"),
        ("executable = sim.$$(Arch)", "line 2: executable: there is no build for any platform"),
        ('arguments = "a \'b"', "line 2: arguments: a single quote is never closed"),
        ("arguments = $INT(1/0)", "line 2: arguments: cannot evaluate"),
        ("arguments = $CHOICE(2,a,b)", "line 2: arguments: .* there is no 2"),
        ('s = splitUserName("a@b")[0]\narguments = $STRING(s)', r"line 3: .*splitusername\(\) can be evaluated only"),
        ("universe = parallel\ninput = in.$(Node)", "line 3: input: all nodes get the same inputs"),
        ("if defined x", "line 2: this `if` has no `endif`"),
        ("if a == b\nendif", "line 2: if: .*double quotes"),
        ("else", "line 2: else: it follows no `if`"),
        ("error : set n first", "line 2: error: set n first"),
        ("use template : x", "line 2: use: .*copy its lines"),
        ("include : more", "line 2: include: more: No such file"),
        ("include : list", "line 1 of list: expected `command = value`"),
        ("include : loop", "line 1 of loop: include: a file includes itself"),
        ("input = nowhere", "line 2: input: input .*nowhere: No such file"),
        ("queue x from false |", "line 2: queue: .*failed, with exit code 1"),
        ("queue x from yes |", "line 2: queue: .*larger than the limit"),
        ("queue x from /dev/zero", "line 2: queue: .*larger than the limit"),
        ("queue 10001", "line 2: queue: the file queues more than 10000 jobs"),
        ("queue 1000000000", "line 2: queue: a file may queue at most 500000 jobs"),
        ("queue pow(10, 9) in (a b)", "line 2: queue: a file may queue at most 500000 jobs"),
        ("universe = grid\ngrid_resource = arc x", "line 3: grid_resource: .*--ce"),
        ("universe = standard", "line 2: universe: .*use one of vanilla"),
        ("+Owner = undefined", r"line 2: \+Owner: this attribute is reserved"),
        ("request_cpus = TARGET.Cpus", "line 2: request_cpus: .*whole_machine"),
        (
            "max_materialize = 1\nrequest_cpus = $(item)\nqueue in 1 2",
            "line 2: max_materialize: .*line 3: request_cpus",
        ),
        ("a = $(b)\nb = $(a)\nlog = $(a)", "line 4: log: a macro is defined by itself"),
        ("a = $INT(a)\nlog = $(a)", "line 3: log: a macro is defined by itself"),
        ("a = xx\n" + "a = $(a)$(a)\n" * 30, "grows to more than"),
        ("a0 = xx\nlog = $(a30)\n" + "".join(f"a{n + 1} = $(a{n})$(a{n})\n" for n in range(30)), "too much text"),
        ("output = o\ntransfer_output = false", "line 3: transfer_output: .*not supported"),
        ("run it", "line 2: expected `command = value` or `queue`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_line(lines, message, folder):
    (folder / "loop").write_text("include : loop\ninclude : loop\n")
    with pytest.raises(JobError, match=message):
        one(lines)
