"""Arrays in the Python client, with fork jobs."""

import glob
import random
from dataclasses import replace
from pathlib import Path

import pytest

from gateway.client import Client, JobError, Needs, Order, Proxy, Request, TaskState, collect, command, windows
from gateway.client.grouping import group_alike
from gateway.client.patterns import covers
from jobmanagers.arrays import Array, fill


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The current folder, whose name looks like a placeholder."""
    (folder := tmp_path / "{task}").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def connect(local_gateway, quick_credentials):
    def connect(**options):
        url, proxy = f"localhost:{local_gateway.https_port}", Proxy(quick_credentials.ada.proxy)
        return Client(url, proxy, ca_dir=quick_credentials.ca_dir, **options)

    return connect


@pytest.fixture
def client(connect):
    with connect() as client:
        yield client


def texts(pattern):
    return {name: Path(name).read_text() for name in glob.glob(pattern, recursive=True)}


def test_each_task_gets_its_own_input_and_its_results_go_where_the_submission_said(client, connect, here, monkeypatch):
    for name in ("in/1", "in/2", "shared"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"{name} ")
    request = command(["sh", "-c", "mkdir out/{task}; cat shared in/* | tee other > out/{task}/r"], array="1-2%1")
    job = client.wait(client.submit(request.having(inputs=["shared", "in/{task}"], outputs=["out/{task}/r"])).id)
    assert list(client.tasks(job.id).numbers(TaskState.SUCCEEDED)) == [1, 2]
    monkeypatch.chdir(here.parent)
    with connect() as later:
        assert len(collect(later, job.id).asked) == 2
    assert texts(f"job-{job.id[:8]}/*/*") == {f"job-{job.id[:8]}/{n}/other": f"shared in/{n} " for n in (1, 2)}
    monkeypatch.chdir(here)
    assert texts("out/*/*") == {"out/1/r": "shared in/1 ", "out/2/r": "shared in/2 "}


def test_a_later_collect_fetches_only_what_is_new_or_missing_and_keeps_what_was_edited(client, connect, tmp_path):
    script = (
        f"if [ {{task}} -lt 3 -o -e {tmp_path}/ok ]; then echo good; else echo bad; echo no >&2; false; fi >{{task}}"
    )
    job = client.wait(client.submit(command(["sh", "-c", script], array="1-4").having(outputs=["{task}"])).id)
    collect(client, job, streams=True)
    Path("1").unlink()
    Path("4").write_text("mine")
    (tmp_path / "ok").touch()
    client.control(Order.RESTART, job.id)
    with connect() as later:
        files = collect(later, later.wait(job.id), streams=True)
    assert files.unchanged == [Path("2")]
    assert texts("[1-4]") == {"1": "good\n", "2": "good\n", "3": "good\n", "4": "mine"}
    assert sorted(texts("job-*/*/*").values()) == ["", "", "good\n"]


def test_alike_requests_go_as_one_array_and_each_has_its_own_record_and_results(client, receipts):
    words = ["a b", "é", "c"]
    requests = [command(["sh", "-c", f"echo {word} >r"]) for word in words]
    requests = [replace(each, results={"r": Path(f"it's ${word}")}) for each, word in zip(requests, words, strict=True)]
    jobs = client.submit_all(requests)
    (array,) = client.jobs().jobs
    assert [(job.id, job.arguments[-1]) for job in jobs] == [
        (f"{array.id}.{number}", f"echo {word} >r") for number, word in enumerate(words, 1)
    ]
    for job, request in zip(client.wait_all([job.id for job in jobs]), [requests[0], None, None], strict=True):
        collect(client, job, request)
        client.control(Order.CLEAN, job.id)
    assert texts("it*") == {f"it's ${word}": f"{word}\n" for word in words}
    assert (client.jobs().jobs, list(receipts.glob("*/*/*"))) == ([], [])


@pytest.mark.parametrize("words", [["{task}", "{task}"], ["$a", "b"], ["", "b"], ["{value_1}x", "y"]])
def test_requests_that_placeholders_cannot_carry_go_as_separate_jobs(client, words):
    jobs = client.wait_all([job.id for job in client.submit_all([command(["echo", word]) for word in words])])
    assert [(job.task, b"".join(client.output(job.id)).decode()) for job in jobs] == [(None, f"{w}\n") for w in words]


def test_a_task_of_a_group_is_exactly_its_request():
    chance, grouped = random.Random(17), 0
    pieces = ["1", "2", "10", "a", " ", "-", "{", "}", "task", "$", ".", "'"]

    def text():
        return "".join(chance.choices(pieces, k=chance.randrange(4)))

    for _ in range(2000):
        start, end, by_number = text(), text(), chance.random() < 0.3
        middles = [str(number) if by_number else text() for number in range(1, chance.randrange(3, 5))]
        words = [start + middle + end for middle in middles]
        (group, *others) = group_alike(Request(executable="p", arguments=[word]) for word in words)
        if not others:
            grouped += 1
            array = Array(group.request.array.tasks, group.request.array.variables)
            assert [fill(group.request.arguments[0], array.values(n)) for n in range(len(words))] == words
    assert grouped > 500


def test_a_program_for_each_platform_sends_only_the_builds_that_are_there():
    for name in ("sim.a1-x86_64", "sim.windows10-x86_64.exe", "sim.c"):
        Path(name).touch()
    needs = Needs(["a1-x86_64", "b2-arm64", "windows10-x86_64"])
    request = command(["./sim.{platform}", "{task}"], needs).having(inputs=["sim.c"], outputs=["out/{task}"])
    assert (request.array.tasks, request.needs.platforms) == ("1", ["a1-x86_64", "windows10-x86_64"])
    assert request.array.inputs == ("sim.{platform}", "sim.c", "out/.gridgate-empty")
    assert request.uploads["sim.windows10-x86_64"] == Path("sim.windows10-x86_64.exe")
    assert command(["./sim.{platform}"], needs, each_platform=True).array.tasks == "1-2"
    with pytest.raises(JobError, match=r"no ./other.{platform} for any of the platforms a1-x86_64, b2"):
        command(["./other.{platform}"], needs)


def test_a_batch_file_gets_placeholders_only_in_an_array():
    words = ["cc", "-o", "sim.{platform}", "a {task}%", "{other}"]
    line = 'cc -o sim.%GRIDGATE_PLATFORM% ^"a %GRIDGATE_TASK%%%^" ^"{other}^"'
    assert line.encode() in command(words, Needs(["windows"]), array="1").scripts[windows.SCRIPT]
    assert b"GRIDGATE" not in command(words, Needs(["windows"])).scripts[windows.SCRIPT]


def test_a_glob_covers_what_pythons_glob_finds():
    chance = random.Random(17)
    names = ["x.txt", ".h.txt", "a/x.txt", "a/b/y.dat", "a/.c/x.txt", "b/a/x.txt"]
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    for _ in range(500):
        pattern = "/".join(chance.choices(["*", "**", "a", "*.txt", "[ab]", ".*", "?"], k=chance.randint(1, 3)))
        if not pattern.endswith("**"):
            found = [path.rstrip("/") for path in glob.glob(pattern, recursive=True)]
            expected = [name for name in names if any(f"{name}/".startswith(f"{path}/") for path in found)]
            assert [name for name in names if covers(pattern, name)] == expected, pattern


def test_the_total_progress_of_a_download_counts_all_the_files(client, connect):
    job = client.wait(client.submit(command(["sh", "-c", "printf 12 >a; printf 345 >b"])).id)
    steps = []
    with connect(total_progress=lambda *step: steps.append(step)) as counting:
        collect(counting, job)
    assert sorted(set(steps)) == [(2, 5), (5, 5)]


def test_outputs_may_be_globs(client):
    Path("in.out").write_text("input")
    Path("a.out").write_text("from an earlier run")
    request = command(["sh", "-c", "mkdir -p d/e; echo new | tee a.out d/e/b.dat d/c.log"])
    job = client.wait(client.submit(request.having(inputs=["in.out"], outputs=["*.out", "d/**/*.dat"])).id)
    files = collect(client, job, streams=True)
    assert {str(path): path.read_text() for path in files.asked} == {"a.out": "new\n", "d/e/b.dat": "new\n"}
    assert sorted(path.name for path in files.others) == ["c.log", "gridgate.out"]
