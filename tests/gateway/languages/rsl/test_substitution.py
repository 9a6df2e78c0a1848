import pytest

from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.substitution import definitions, substitute
from jobmanagers.faults import Cause, JobError

SYMBOLS = {"HOME": "/home/ada"}


def last_values(text, **pinned):
    return substitute(parse(text), SYMBOLS, pinned).terms[-1].values


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("&(x=a$(HOME)/b ($(HOME)) '$(HOME)')", ("a/home/ada/b", ("/home/ada",), "$(HOME)")),
        ("&(rsl_substitution=(A 1)(A $(A)2))(x=$(A))", ("12",)),
        ("&(rsl_substitution=(N HO))(x=$($(N)ME))", ("/home/ada",)),
        ("&(rsl_substitution=(E ''))(x=$(E default) $(F default) $(HOME $(UNSET)))", ("", "default", "/home/ada")),
        ("&(rsl_substitution=(A '$(HOME))(y=1'))(x=$(A))", ("$(HOME))(y=1",)),
        ("&(&(rsl_substitution=(HOME /inner)))(x=$(HOME))", ("/home/ada",)),
    ],
)
def test_a_variable_has_the_text_that_was_last_given_to_it_in_its_scope(text, values):
    assert last_values(text) == values


def test_a_pinned_variable_cannot_be_redefined():
    assert last_values("&(rsl_substitution=(URL old))(x=$(URL))", URL="new") == ("new",)


def test_definitions_are_those_of_the_request_alone():
    assert definitions(parse("&(rsl_substitution=(A $(HOME)/a))"), SYMBOLS) == {"A": "/home/ada/a"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("&\n(x=$(home))", "line 2, column 4: $(home) is not defined; did you mean HOME?"),
        ("&(x=$(A))(rsl_substitution=(A 1))", "line 1, column 5: $(A) is not defined"),
        ("&(rsl_substitution=(A $(A)))", "line 1, column 23: $(A) is not defined"),
        ("&(rsl_substitution=(A 1 2))", "line 1, column 3: rsl_substitution takes '=' and (NAME value) pairs"),
        ("&(rsl_substitution!=(A 1))", "line 1, column 3: rsl_substitution takes '=' and (NAME value) pairs"),
    ],
)
def test_a_bad_variable_is_refused_at_its_place(text, message):
    with pytest.raises(JobError) as error:
        last_values(text)
    assert (error.value.fault.cause, str(error.value)) == (Cause.SUBSTITUTION, message)
