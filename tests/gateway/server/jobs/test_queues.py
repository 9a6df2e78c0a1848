"""Which queue takes a request, and what that queue's settings do to it."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from gateway.cli.commands.rsl import example_request
from gateway.config import Config
from gateway.languages.rsl.parser import parse
from gateway.server.jobs.permissions import check_queue
from gateway.server.jobs.queues import route
from gateway.settings.queues import QueueSettings
from gateway.settings.runtimes import RuntimeSettings
from jobmanagers.faults import JobError

BUILT_IN = {
    "condor": QueueSettings(manager="condor"),
    "fork": QueueSettings(manager="fork", max_wall_seconds=600, max_memory_mib=512),
}
SMALL = QueueSettings(
    manager="condor",
    default_platform=("macos",),
    default_memory_mib=256,
    default_wall_seconds=60,
    max_wall_seconds=3600,
    max_cpu_seconds=1800,
    max_cores=2,
    max_memory_mib=1024,
    max_count=4,
)
QUEUES = BUILT_IN | {"small": SMALL}


def routed(relations, service="condor", queues=QUEUES):
    backends = {name: backend for name, backend in Config().all_backends().items() if name in queues}
    config = Config(queues=queues, runtimes={"matlab": RuntimeSettings("MATLAB_VERSION")})
    return route(example_request(parse(f"&(executable=job){relations}"), Config()), service, config, backends)


def refusal(*arguments):
    with pytest.raises(JobError) as refused:
        routed(*arguments)
    return str(refused.value)


@pytest.mark.parametrize(
    ("relations", "service", "queue"),
    [
        ("", "condor", "condor"),
        ("", "fork", "fork"),
        ("", None, "condor"),
        ("(queue=fork)", None, "fork"),
        ("(queue=small)", "condor", "small"),
    ],
)
def test_a_request_goes_to_the_queue_that_it_names_or_else_to_its_services(relations, service, queue):
    assert routed(relations, service).queue == queue


def test_an_unknown_queue_is_refused_only_where_there_is_a_choice():
    assert refusal("(queue=smal)") == "there is no queue 'smal' here, only condor, small; did you mean small?"
    assert refusal("(queue=fork)") == "the queue fork is served by jobmanager-fork"
    assert routed("(queue=default)", "condor", BUILT_IN).queue == "condor"
    assert refusal("", "condor", {"fork": BUILT_IN["fork"]}) == "this site has no condor job manager"


def test_a_queues_defaults_fill_in_only_what_the_request_leaves_out():
    plain = routed("(queue=small)").request.description
    assert (plain.resources.memory, plain.resources.wall_time, plain.resources.cpu_time) == (256, 60, 1800)
    assert plain.placement.default_platforms == ("macos",)
    own = routed("(queue=small)(max_memory=100)(max_wall_time=5)(condor_os=WINDOWS)").request.description
    assert (own.resources.memory, own.resources.wall_time, own.placement.default_platforms) == (100, 300, ())


@pytest.mark.parametrize(
    ("relations", "words"),
    [
        ("(max_wall_time=61)", "3660 s (61 minutes) of wall time; the queue small allows 3600 s (60 minutes)"),
        ("(max_wall_time=2880)", "172800 s (2,880 minutes, or 48 hours)"),
        ("(max_cpu_time=31)", "1860 s (31 minutes) of CPU time"),
        ("(cores=3)", "3 cores"),
        ("(min_memory=1025)", "1025 MiB"),
        ("(count=5)", "5 copies"),
        ("(whole_machine=yes)", "gives no whole machines"),
        ("(condorsubmit=(Request_Cpus 3))", "3 cores"),
        ("(condorsubmit=(request_memory 1.5GB))", "1536 MiB"),
        ("(condorsubmit=(universe parallel)(machine_count 5))", "5 copies"),
    ],
)
def test_a_request_over_a_limit_is_refused_however_it_asks(relations, words):
    assert words in refusal(f"(queue=small){relations}")


@pytest.mark.parametrize("universe", ["local", "Scheduler"])
def test_the_head_nodes_universes_get_the_fork_queue_and_its_limits(universe):
    asked = f"(condorsubmit=(universe {universe}))"
    job = routed(asked)
    resources = job.request.description.resources
    assert (job.queue, job.manager, resources.wall_time, resources.max_memory) == ("fork", "fork", 600, 512)
    assert "the queue fork allows 600" in refusal(f"{asked}(max_wall_time=11)")
    assert "condorsubmit priority: this cannot be honoured" in refusal(f"{asked}(condorsubmit=(priority 1))")


@pytest.mark.parametrize(
    ("terms", "admitted"),
    [
        ({}, True),
        ({"users": ("alice",)}, True),
        ({"users": ("/O=Lab/CN=Alice",)}, True),
        ({"users": ("bob",), "groups": ("physics",)}, True),
        ({"users": ("bob", "/O=Lab/CN=Bob")}, False),
        ({"groups": ("biology",)}, False),
        ({"users": ()}, False),
    ],
)
def test_a_queue_admits_its_users_and_groups_or_else_everyone(terms, admitted):
    account = SimpleNamespace(name="alice", groups={7: "physics"})
    caller = SimpleNamespace(identity="/O=Lab/CN=Alice", account=account, is_named=True)
    with nullcontext() if admitted else pytest.raises(JobError, match="is not open to"):
        check_queue("short", caller, Config(queues={"short": QueueSettings(manager="condor", **terms)}))


def test_a_fork_job_that_needs_a_pool_is_sent_to_it():
    assert refusal("(gpus=1)", "fork") == "gpus cannot be honoured on the head node; send the job to jobmanager-condor"
