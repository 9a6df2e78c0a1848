"""Splits the text that a client sends into job descriptions, in any of the three languages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from lxml import etree

from gateway.languages import adl, xrsl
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

_XRSL_KEYS, _GLOBUS_KEYS = set(map(canonical, xrsl.ATTRIBUTES)), set(map(canonical, SUBMIT))
_ONLY_XRSL, _ONLY_GLOBUS = _XRSL_KEYS - _GLOBUS_KEYS, _GLOBUS_KEYS - _XRSL_KEYS


@dataclass(frozen=True)
class Reading:
    """The result of reading a description: the request, and the id of the delegation that it names."""

    request: JobRequest
    delegation: str | None = None


@dataclass(frozen=True)
class Description:
    """The description of one job. `read` takes that job's context, and the variables that Globus RSL may use."""

    source: str
    read: Callable[[JobContext, Mapping[str, str]], Reading]


def split_descriptions(data: bytes, language: Language | None, limit: int) -> list[Description]:
    """Split a request into its jobs. With no `language`, it is detected. Raises `JobError`.

    At most `limit` + 1 are returned, which is enough for the caller to see that there are too many.
    """
    xml = xml_in(data)
    if xml and xml.strip() == b"</ActivityDescriptions>":  # This is all that arcsub 6.17 sends for several jobs.
        raise JobError(Cause.SYNTAX, "your ARC client has a fault that loses several jobs; give arcsub one at a time")
    if language is Language.ADL or (xml and not language):
        found = [_from_adl(element) for element in adl.descriptions(parse_xml(xml or data), limit + 1)]
    else:
        text = parser.decode(data)
        tree = parser.parse(text)
        if isinstance(tree, Boolean) and tree.operator == "+":
            terms = tree.terms[: limit + 1]
            found = [Description(encode(as_json(term)).decode(), partial(_read, term, language)) for term in terms]
        else:
            found = [Description(text, partial(_read, tree, language))]
    if not found:
        raise JobError(Cause.SYNTAX, "the request describes no job")
    return found


def dialect(tree: Specification) -> Language:
    """Return Globus RSL if the job has an attribute that only Globus RSL has, and none that only xRSL has.

    The two give `count` different meanings, so this is a fixed rule that the manual states.
    """
    keys = {relation.key for relation in relations(tree)}
    return Language.RSL if keys & _ONLY_GLOBUS and not keys & _ONLY_XRSL else Language.XRSL


def _from_adl(element: etree._Element) -> Description:
    source = etree.tostring(element, encoding="unicode", with_tail=False)

    def read(context: JobContext, _symbols: Mapping[str, str]) -> Reading:
        if len(source) > parser.MAX_SIZE:
            raise JobError(Cause.LIMIT, f"the description is longer than the limit of {parser.MAX_SIZE} bytes")
        activity = adl.read_adl(element)
        return Reading(activity.request(context), activity.delegation_id())

    return Description(source, read)


def _read(tree: Specification, language: Language | None, context: JobContext, symbols: Mapping[str, str]) -> Reading:
    """Read one job in either dialect of RSL. A Globus job that names no directory runs in its session directory."""
    if (language or dialect(tree)) is Language.XRSL:
        activity = xrsl.read_xrsl(tree)
        return Reading(activity.request(context), activity.delegation_id())
    if not any(relation.key == "directory" for relation in relations(tree)):
        directory = Relation("directory", "=", (context.spool.session,), tree.place)
        # `relations` has refused any operator but this one.
        tree = Boolean("&", (directory, *(tree.terms if isinstance(tree, Boolean) else [tree])), tree.place)
    request = read_request([tree], context, symbols)
    if request.two_phase:
        raise JobError(Cause.UNSUPPORTED, "two_phase is GRAM's; over HTTPS, give the job a key", "two_phase")
    return Reading(request)
