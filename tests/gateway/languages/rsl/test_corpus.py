"""Requests as people and programs write them, against the answers of libglobus-rsl 11.3.

A request with a `user_intent` (model-labelled) is one that Globus rejects or misreads. It must get what was meant if
only one reading is possible, and otherwise an error with its place and cause. Any other must get Globus's tree.
"""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway.cli.commands.rsl import command, example_request
from gateway.config import Config
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.substitution import substitute
from gateway.languages.rsl.tree import as_json
from jobmanagers.faults import JobError


def records(name):
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return {record["name"]: record for record in map(json.loads, lines)}


REQUESTS, EVALUATED = records("requests.jsonl"), records("evaluated.jsonl")

REFUSED = {
    "factory-missing-open-paren": "line 1, column 57: expected '(' or the end of the request",
    "factory-cream-text-in-rsl-field": "line 1, column 32: '=' cannot stand here",
    "factory-cream-one-assignment-lookalike": "line 1, column 53: '>' cannot stand here",
    "saga-env-value-with-equals": "line 1, column 53: '=' cannot stand here; put the value in quotes",
    "gt4-style-braces-variable": "line 1, column 32: '$' must begin a variable, written $(NAME)",
    "relations-nested-as-values": "line 1, column 44: '=' cannot stand here",
    "xrsl-escaped-quotes-in-arguments": "line 1, column 37: a quoted value touches another value",
    "stray-character-truncates": "line 1, column 24: expected '(' or the end of the request",
    "unclosed-comment-truncates": "line 1, column 24: this comment is never closed",
}


def all_of(**relations):
    return {"op": "&", "terms": [{"attribute": name, "op": "=", "values": each} for name, each in relations.items()]}


TOP, DATA = {"var": "TOP"}, {"var": "DATA"}
MEANT = {
    "post2008-verbatim-bare": REQUESTS["post2008-verbatim-ampersand"]["tree"],
    "fragment-single-relation": all_of(jobtype=["single"]),
    "fragment-queue-xcount": all_of(queue=["grid"], jobtype=["single"], xcount=["8"]),
    "fragment-environment-single-quotes": all_of(
        jobname=["pilot_a"],
        runtimeenvironment=["ENV/PROXY"],
        environment=[["FACTORY", "f1"], ["LOGURL", "http://logs.example.org/12.0.out"]],
    ),
    "fragment-empty": all_of(),
    "empty-parentheses": all_of(jobType=["single"], host_xcount=["1"], xcount=["8"], executable=["pilot.py"]),
    "doubly-parenthesised-relation": all_of(count=["1"], maxtime=["45"], executable=["/opt/vis/start.sh"]),
    "empty-arguments-list": all_of(executable=["/bin/rm"], arguments=[]),
    "variable-then-quoted-literal": all_of(
        rsl_substitution=[["TOP", "/home/ada"], ["DATA", {"concat": [TOP, "/data"]}]],
        executable=["sim.x"],
        arguments=[{"concat": [DATA, "/f1"]}],
    ),
    "bare-relation-ending-in-quote": {"attribute": "arguments", "op": "=", "values": ['Say "cheese" now']},
    "crlf-trailing-only": all_of(executable=["/bin/date"]),
    "crlf-inside-value-list": all_of(executable=["/bin/echo"], arguments=["one", "two"]),
    "unquoted-glob": all_of(executable=["/bin/ls"], arguments=["*.txt"]),
    "unquoted-plus-attribute": all_of(executable=["x"], condorsubmit=[["+ProbeJob", "True"]]),
}
MEANT_ONCE_EVALUATED = {
    "variable-then-quoted-literal": all_of(
        rsl_substitution=[["TOP", "/home/ada"], ["DATA", "/home/ada/data"]],
        executable=["sim.x"],
        arguments=["/home/ada/data/f1"],
    ),
    "variable-with-default": all_of(executable=["/bin/ls"], directory=["/tmp"]),
    "variable-redefined": all_of(
        rsl_substitution=[["V", "old"], ["V", "new"]], executable=["/bin/echo"], arguments=["new"]
    ),
}


@pytest.fixture
def print_tree(tmp_path):
    def run(name):
        (tmp_path / "job.rsl").write_bytes(REQUESTS[name]["rsl"].encode())
        return CliRunner().invoke(command, ["--json", str(tmp_path / "job.rsl")])

    return run


def description(name):
    return example_request(parse(REQUESTS[name]["rsl"]), Config()).description


def test_we_differ_from_globus_only_where_it_misses_what_was_meant():
    assert all("user_intent" in REQUESTS[name] for name in [*REFUSED, *MEANT, *MEANT_ONCE_EVALUATED])


@pytest.mark.parametrize("name", [name for name in REQUESTS if name not in REFUSED])
def test_a_request_gets_globus_s_tree_or_what_was_meant(print_tree, name):
    assert json.loads(print_tree(name).stdout) == MEANT.get(name, REQUESTS[name]["tree"])


@pytest.mark.parametrize("name", REFUSED)
def test_a_request_with_no_single_reading_is_refused_with_its_place_and_cause(print_tree, name):
    result = print_tree(name)
    assert (result.exit_code, result.stdout) == (1, "")
    assert REFUSED[name] in result.stderr


@pytest.mark.parametrize("name", [name for name in EVALUATED if name != "undefined-variable"])
def test_variables_get_globus_s_values_or_what_was_meant(name):
    tree = substitute(parse(REQUESTS[name]["rsl"]), EVALUATED[name]["symbols"])
    assert as_json(tree) == MEANT_ONCE_EVALUATED.get(name, EVALUATED[name]["tree"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("undefined-variable", r"line 1, column 36: \$\(UNSET\) is not defined"),
        ("saga-env-value-with-space", r"line 1, column 24: environment takes \(NAME value\) pairs"),
    ],
)
def test_what_gram5_s_own_tests_refuse_stays_an_error(name, message):
    with pytest.raises(JobError, match=message):
        description(name)


def test_a_name_alone_in_the_environment_is_set_to_nothing():
    assert dict(description("jobrun-empty-env-value").environment).items() >= {"MODE": "fast", "EMPTY": ""}.items()
