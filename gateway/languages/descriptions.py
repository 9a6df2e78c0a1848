"""From the text that a client sends to the jobs in it, whichever of the three languages it is in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from lxml import etree

from gateway.languages import adl, xrsl
from gateway.languages.activity import Activity
from gateway.languages.rsl import parser
from gateway.languages.rsl.attributes import relations
from gateway.languages.rsl.request import SUBMIT, read_request
from gateway.languages.rsl.tree import Boolean, Relation, Specification, as_json, canonical
from gateway.languages.xml import parse_xml, xml_in
from gateway.model.context import JobContext
from gateway.model.documents import Language
from gateway.model.encoding import encode
from gateway.model.request import JobRequest
from jobmanagers.faults import Cause, JobError

_XRSL, _GLOBUS = set(map(canonical, xrsl.ATTRIBUTES)), set(map(canonical, SUBMIT))


@dataclass(frozen=True)
class Reading:
    request: JobRequest
    delegation: str | None = None


@dataclass(frozen=True)
class Description:
    """Of one job. It is read with that job's surroundings, and the variables that Globus RSL may use."""

    source: str
    read: Callable[[JobContext, Mapping[str, str]], Reading]


def descriptions(data: bytes, language: Language | None, most: int) -> list[Description]:
    """Of more than `most`, just enough are given to show that."""
    xml = xml_in(data)
    if language is Language.ADL or (xml and not language):
        found = [_from_adl(element) for element in adl.descriptions(parse_xml(xml or data), most + 1)]
    else:
        tree = parser.parse(text := parser.decode(data))
        if isinstance(tree, Boolean) and tree.operator == "+":
            terms = tree.terms[: most + 1]
            found = [Description(encode(as_json(each)).decode(), partial(_read, each, language)) for each in terms]
        else:
            found = [Description(text, partial(_read, tree, language))]
    if not found:
        raise JobError(Cause.SYNTAX, "the request describes no job")
    return found


def dialect(tree: Specification) -> Language:
    """The two give `count` different meanings, so this is a rule that the docs state, and no guess."""
    given = list(relations(tree))
    only_globus = next((each for each in given if each.key in _GLOBUS and each.key not in _XRSL), None)
    only_xrsl = next((each for each in given if each.key in _XRSL and each.key not in _GLOBUS), None)
    if only_globus and only_xrsl:
        message = f"{only_xrsl.attribute} is xRSL and {only_globus.attribute} is Globus RSL; write the job in just one"
        raise only_xrsl.place.error(Cause.SYNTAX, message)
    return Language.RSL if only_globus else Language.XRSL


def _from_adl(element: etree._Element) -> Description:
    source = etree.tostring(element, encoding="unicode", with_tail=False)

    def read(context: JobContext, _symbols: Mapping[str, str]) -> Reading:
        if len(source) > parser.MAX_SIZE:
            raise JobError(Cause.LIMIT, f"the description is longer than the limit of {parser.MAX_SIZE} bytes")
        return _reading(adl.read_adl(element), context)

    return Description(source, read)


def _read(tree: Specification, language: Language | None, context: JobContext, symbols: Mapping[str, str]) -> Reading:
    if (language or dialect(tree)) is Language.XRSL:
        return _reading(xrsl.read_xrsl(tree), context)
    if not any(relation.key == "directory" for relation in relations(tree)):
        directory = Relation("directory", "=", (context.spool.session,), tree.place)
        # `relations` has refused any operator but this one.
        tree = Boolean("&", (directory, *(tree.terms if isinstance(tree, Boolean) else [tree])), tree.place)
    request = read_request([tree], context, symbols)
    if request.two_phase:
        raise JobError(Cause.UNSUPPORTED, "two_phase is GRAM's; over HTTPS, give the job a key", "two_phase")
    return Reading(request)


def _reading(activity: Activity, context: JobContext) -> Reading:
    return Reading(activity.request(context), activity.delegation)
