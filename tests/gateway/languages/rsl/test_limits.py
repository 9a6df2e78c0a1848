"""The large inputs here take under a second. Work that grew with their square would run into the tests' time-out."""

import json

import pytest

from gateway.cli.commands.rsl import example_request
from gateway.config import Config
from gateway.languages.rsl.parser import MAX_DEPTH, MAX_PARTS, MAX_SIZE, decode, parse
from gateway.languages.rsl.substitution import MAX_GROWTH, substitute
from gateway.languages.rsl.tree import as_json
from jobmanagers.faults import JobError

MANY = 30_000


def read(relations):
    return example_request(parse(decode(f"&(executable=x){relations}".encode())), Config())


def test_a_request_may_be_as_long_as_the_limit_and_no_longer():
    assert len(parse(decode(b"a=" + b"b" * (MAX_SIZE - 2))).values[0]) == MAX_SIZE - 2
    with pytest.raises(JobError, match=f"longer than the limit of {MAX_SIZE} bytes"):
        decode(b" " * (MAX_SIZE + 1))


@pytest.mark.parametrize(("start", "opening", "core"), [("&", "(&", ""), ("a=", "(", ""), ("a=", "$(", "b")])
def test_brackets_nest_as_deep_as_the_limit_and_no_deeper(start, opening, core):
    assert as_json(parse(start + opening * MAX_DEPTH + core + ")" * MAX_DEPTH))
    for depth in (MAX_DEPTH + 1, MANY):
        with pytest.raises(JobError, match=f"nested more than {MAX_DEPTH} deep"):
            parse(start + opening * depth)


def test_the_deepest_tree_that_parses_can_be_printed():
    deepest = "b#" * (MAX_PARTS - 1) + "$(" * MAX_DEPTH + "c" + ")" * MAX_DEPTH
    assert json.dumps(as_json(parse(f"a={deepest} {deepest}"))).count('"concat"') == 2 * (MAX_PARTS - 1)


@pytest.mark.parametrize("value", ["b#" * MAX_PARTS + "b", ("b#" * 200 + "$(") * 20 + "b" + ")" * 20], ids=["1", "20"])
def test_too_many_parts_are_refused_even_if_spread_over_nested_variables(value):
    with pytest.raises(JobError, match=f"more than {MAX_PARTS} parts"):
        parse(f"a={value}")


def test_variables_may_add_as_much_as_the_limit_and_no_more():
    tree = parse("a=$(V)$(V)")
    assert len(substitute(tree, {"V": "v" * (MAX_GROWTH // 2)}).values[0]) == MAX_GROWTH
    with pytest.raises(JobError, match=f"column 7: variables add more than {MAX_GROWTH} characters"):
        substitute(tree, {"V": "v" * (MAX_GROWTH // 2 + 1)})


def test_many_relations_variables_and_comments_are_read():
    relations = "".join(f"(environment=(V{number} $(A)))\n" for number in range(MANY // 2))
    assert len(read(f"(rsl_substitution=(A b)){relations}{'(**)' * MANY}").description.environment) >= MANY // 2


LOOK_ALIKES = "".join(f"({number:040b} v)" for number in range(MANY // 2))
COSTLY = {
    "doubling": ("(rsl_substitution=(A x)" + "(A $(A)$(A))" * 100 + ")", "variables add more than"),
    "comments": ("(* " * MANY, "comment is never closed"),
    "quotes": ('(arguments="' + '""' * MANY, "quote is never closed"),
    "attribute": (f"({'executable' * MANY}=x)", "unknown attribute"),
    "variable": (f"(rsl_substitution={LOOK_ALIKES})(arguments=$({'01' * 40}))", "is not defined"),
    "software": (f'(software="a{" =1" * 100} !")', "software must be a name"),
    "directory": (f"(directory={'d' * MANY})(file_clean_up={'f ' * 1000})", "directory"),
}


@pytest.mark.timeout(30)
@pytest.mark.parametrize("shape", COSTLY)
def test_a_request_made_to_be_costly_gets_a_short_refusal(shape):
    relations, message = COSTLY[shape]
    with pytest.raises(JobError, match=message) as error:
        read(relations)
    assert len(str(error.value)) < 300
