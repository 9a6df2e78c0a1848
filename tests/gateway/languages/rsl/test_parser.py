import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gateway.cli.commands.rsl import example_request
from gateway.config import Config
from gateway.languages.rsl.parser import decode, parse
from gateway.languages.rsl.request import SUBMIT
from gateway.languages.rsl.tree import Boolean, Concatenation, Place, Relation, Variable, as_json, quote
from jobmanagers.faults import Cause, JobError

CONFIG = Config()
HERE = st.just(Place(1, 1))
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("""a b/c "d e" 'f "g"' ^/h//i/""", ("a", "b/c", "d e", 'f "g"', "h/i")),
        ('''"" '' "say ""hi"""''', ("", "", 'say "hi"')),
        (r'"C:\temp\" \n', ("C:\\temp\\", "\\n")),
        ('a (* not ) " this *) b "(* this *)"', ("a", "b", "(* this *)")),
        ("(a (b)) ()", (("a", ("b",)), ())),
        ("a&b c+d é ~/x?", ("a&b", "c+d", "é", "~/x?")),
        ('a # "b"', (Concatenation(("a", "b")),)),
    ],
)
def test_every_way_to_write_a_value_is_read(text, values):
    assert parse(f"x = {text}").values == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("&(a=1)\n  (b=2", "line 2, column 3: this '(' is never closed"),
        ("&(a=1)\r\n(b=2))", "line 2, column 6: this ')' closes nothing"),
        ("&(a=1)\r(b='2)", "line 2, column 4: this quote is never closed"),
        ("\ufeff&(é=^", "line 1, column 5: this quote is never closed"),
        ("&(a 1)", "line 1, column 5: expected '=' after 'a', but found '1)'"),
        ("&(=1)", "line 1, column 3: expected the name of an attribute"),
        ("&(a=1\n(b=2)", "line 2, column 3: '=' cannot stand here; put the value in quotes, or add a missing ')'"),
        ("&(a=b#)", "line 1, column 7: expected a value"),
        ("&(a=$HOME)", "line 1, column 5: '$' must begin a variable"),
        ("&(a=$(B c d))", "line 1, column 11: expected ')'"),
        ("&(a=\0)", "line 1, column 5: a NUL character"),
    ],
)
def test_a_syntax_error_gives_its_line_column_and_cause(text, message):
    with pytest.raises(JobError) as error:
        parse(text)
    assert error.value.fault.cause is Cause.SYNTAX
    assert str(error.value).startswith(message)


@pytest.mark.parametrize(
    ("data", "place"),
    [("\ufeff&\r\n(é=".encode() + b"\xe9)", "line 2, column 4"), ("&(a=b)".encode("utf-16"), "line 1, column 1")],
)
def test_another_encoding_is_refused_at_the_character_that_shows_it(data, place):
    with pytest.raises(JobError, match=f"{place}: this is not UTF-8"):
        decode(data)


def test_names_ignore_case_and_underscores():
    request = example_request(parse("&(EXECUTABLE=x)(Max_WallTime=2)(c_o_u_n_t=3)"), CONFIG)
    assert (request.description.count, request.description.resources.wall_time) == (3, 120)


@pytest.mark.parametrize(
    ("typed", "meant"), [("excutable", "executable"), ("ARGUMENT", "arguments"), ("maxwalltim", "max_wall_time")]
)
def test_a_mistyped_attribute_gets_a_suggestion(typed, meant):
    with pytest.raises(JobError, match=f"line 2, column 2: unknown attribute '{typed}'; did you mean {meant}"):
        example_request(parse(f"&(count=1)\n({typed}=x)"), CONFIG)


@pytest.mark.parametrize("relation", ["(count=²)", '(software="matlab>")'])
def test_a_value_that_is_nearly_right_is_refused(relation):
    with pytest.raises(JobError, match="line 1, column 17: "):
        example_request(parse(f"&(executable=x){relation}"), CONFIG)


literals = st.text("ab \n\t\"'^()*#$=\\é", max_size=5)
texts = st.deferred(lambda: parts | st.builds(Concatenation, st.lists(parts, min_size=2, max_size=3).map(tuple)))
parts = st.one_of(literals, literals, st.builds(Variable, literals, st.none() | texts, HERE))
values = st.recursive(texts, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)
operators = st.sampled_from(["=", "!=", "<", "<=", ">", ">="])
relations = st.builds(Relation, literals, operators, st.lists(values, max_size=3).map(tuple), HERE)
trees = st.recursive(
    relations,
    lambda inner: st.builds(Boolean, st.sampled_from("&|+"), st.lists(inner, max_size=3).map(tuple), HERE),
    max_leaves=4,
)


def printed(node, gap):
    match node:
        case Boolean():
            return node.operator + "".join(f"{gap}({printed(term, gap)})" for term in node.terms)
        case Relation():
            return gap.join([quote(node.attribute), node.operator, *(printed(each, gap) for each in node.values)])
        case Variable():
            return "$" + printed((node.name,) if node.default is None else (node.name, node.default), gap)
        case Concatenation():
            return f"{gap}#".join(printed(part, gap) for part in node.parts)
        case tuple():
            return f"({gap.join(printed(each, gap) for each in node)})"
    return quote(node)


@seeded
@given(trees, st.sampled_from([" ", "\r\n\t", " (* ') *) ", "(**)"]))
def test_a_printed_tree_parses_to_itself(tree, gap):
    assert parse(printed(tree, gap)) == tree


pieces = st.sampled_from([*"&|+()\"'^#$=!<> \n*1aé\0", "(*", "*)", "$(HOME)", "(a b)", "yes", "https://[", "-1", "²"])
noise = st.lists(pieces, max_size=8).map("".join)
settings_of_a_job = st.lists(st.builds("({}={})".format, st.sampled_from(SUBMIT), noise | pieces), max_size=3)


@seeded
@given(st.binary(max_size=20) | (noise | settings_of_a_job.map("(executable=x)".join)).map(str.encode))
@example(b"&(executable=x)(count=\x1d4)")
def test_any_input_gives_a_request_or_a_clear_error(data):
    with suppress(JobError):
        tree = parse(decode(data))
        assert json.loads(json.dumps(as_json(tree))) == as_json(tree)
        assert example_request(tree, CONFIG).description.executable
