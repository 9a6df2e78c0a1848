"""Read slots from the saved output of `condor_status -long`, `-json` or `-xml`."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib import resources
from importlib.util import find_spec
from io import BytesIO
from itertools import groupby
from typing import TYPE_CHECKING

import msgspec
from lxml import etree

from infoprovider.condor.slot_ads import Ad, has_start_policy, is_plain, projection, read_slots
from infoprovider.errors import PoolError
from infoprovider.model.platforms import HeadNode
from infoprovider.model.slots import Slots
from infoprovider.settings import InfoSettings
from infoprovider.support.quoting import classad_string

if TYPE_CHECKING:
    from infoprovider.condor.site_clause import SiteClause


class _Recording(msgspec.Struct):
    """The content of recording.json."""

    head_node: HeadNode
    ads: list[dict[str, object]]


def read_recording(settings: InfoSettings) -> tuple[Slots, HeadNode]:
    """Return the slots and head node of the sample pool that ships with gridgate. This needs no HTCondor."""
    recording = msgspec.json.decode((resources.files(__package__) / "recording.json").read_bytes(), type=_Recording)
    return read_slots(recording.ads, settings), recording.head_node


def parse_dump(data: bytes, settings: InfoSettings, requirements: str = "") -> Slots:
    """Read the slots in a dump, in any of the three formats. `requirements` is the site's clause."""
    rule = _site_clause(requirements) if requirements else None
    # PowerShell saves UTF-16, and Notepad a byte-order mark.
    text = data.decode(json.detect_encoding(data), errors="replace")
    wanted = ["MyType", *projection(settings)]
    if rule:
        wanted += rule.attributes
    ads = list(_ads(text, {name.lower() for name in wanted}))
    slots = read_slots(ads, settings)
    if slots.unreadable_ads and not slots.slots:
        raise PoolError("no ad has both a Name and Cpus; expected the output of condor_status -long, -json or -xml")
    return replace(slots, shut_out=rule.shut_out(ads)) if rule else slots


def _site_clause(requirements: str) -> "SiteClause":
    _need_bindings("[condor] requirements need")
    from infoprovider.condor.site_clause import SiteClause

    return SiteClause(requirements)


def _ads(text: str, wanted: set[str]) -> Iterable[Ad]:
    """Parse the ads in a dump.

    A full ad has hundreds of attributes, so those whose lower-case name is not in `wanted` may be left out.
    """
    first = text.lstrip()[:1]
    if not first:
        return []
    if first in "[{":
        return _json_ads(text)
    _need_bindings("only a -json dump can be read without")
    return _xml_ads(text, wanted) if first == "<" else _long_ads(text, wanted)


def _need_bindings(for_what: str) -> None:
    if not find_spec("classad2"):
        raise PoolError(f"{for_what} the htcondor package, which exists for Linux alone")


def _json_ads(text: str) -> list[Ad]:
    try:
        ads = msgspec.json.decode(text, type=list[object])
    except (msgspec.DecodeError, RecursionError) as error:
        raise PoolError(f"not the output of condor_status -json: {error}") from error
    slots: list[Ad] = [ad if isinstance(ad, dict) else {} for ad in ads]
    if not find_spec("classad2"):
        return slots
    return [_with_start_evaluated(ad, partial(_json_expressions, ad)) for ad in slots]


def _with_start_evaluated(ad: Ad, expressions: Callable[[], Mapping[str, str]]) -> Ad:
    """Return the ad with Start set to false, if its expression is false for every job.

    `expressions` returns the text of every attribute of the full ad, by lower-case name.
    """
    if not has_start_policy(ad):
        return ad
    from infoprovider.condor.start_policy import starts_nothing_in_dump

    return {**ad, "Start": False} if starts_nothing_in_dump(expressions()) else ad


def _json_expressions(ad: Ad) -> dict[str, str]:
    texts = {}
    for name, value in ad.items():
        if isinstance(value, str) and is_plain(value):
            texts[name.lower()] = classad_string(value)
        elif isinstance(value, str):
            texts[name.lower()] = value.removeprefix("/Expr(").removesuffix(")/")
        elif is_plain(value):
            texts[name.lower()] = str(value)
    return texts


def _xml_expressions(attributes: list[etree._Element]) -> dict[str, str]:
    texts = {}
    for attribute in attributes:
        name = attribute.get("n", "").lower()
        for value in attribute.iterchildren("s", "b", "i", "r", "e"):
            if value.tag == "s":
                texts[name] = classad_string(value.text or "")
            elif value.tag == "b":
                texts[name] = str(value.get("v") == "t")
            else:
                texts[name] = value.text or ""
    return texts


def _long_expressions(lines: list[tuple[int, str]]) -> dict[str, str]:
    assignments = (line.partition("=") for _, line in lines)
    return {name.strip().lower(): text for name, _, text in assignments}


def _xml_ads(text: str, wanted: set[str]) -> Iterator[Ad]:
    """Parse an XML dump.

    The bindings report no error for a truncated file, so lxml reads the file and passes them one ad at a time.
    """
    from infoprovider.condor.ad_json import parse_xml

    elements = etree.iterparse(BytesIO(text.lstrip().encode()), tag="c", encoding="utf-8", resolve_entities=False)
    try:
        for _, element in elements:
            if len(list(element.iterancestors())) == 1:
                expressions = partial(_xml_expressions, list(element))
                yield _with_start_evaluated(parse_xml(_xml_for_bindings(element, wanted)), expressions)
                element.clear()
    except etree.XMLSyntaxError as error:
        raise PoolError(f"not the output of condor_status -xml: {error.msg}") from error
    if (tag := elements.root.tag) != "classads":
        raise PoolError(f"not the output of condor_status -xml: the root element is <{tag}>, not <classads>")


def _xml_for_bindings(ad: etree._Element, wanted: set[str]) -> str:
    """Return the XML of an ad with only the wanted attributes, and without what the bindings cannot parse."""
    ad[:] = [attribute for attribute in ad.iterchildren("a") if attribute.get("n", "").lower() in wanted]
    # The bindings can loop for ever in a list. No attribute that is counted is a list.
    for nested in list(ad.iter("l")):
        nested.clear()
        nested.tag, nested.text = "e", "{}"
    for string in ad.iter("s"):
        string.text = string.text or ""  # The bindings misread <s/>.
    return etree.tostring(ad, encoding="unicode", with_tail=False)


def _long_ads(text: str, wanted: set[str]) -> Iterator[Ad]:
    """Parse a `-long` dump. An ad with a wanted line that cannot be parsed comes out empty.

    Only the wanted lines go to the bindings, because they drop the rest of an ad after a line that they reject.
    """
    from infoprovider.condor.ad_json import parse_long

    lines = map(str.strip, re.split(r"\r*\n|\r", text.replace("\0", "")))
    numbered = ((number, line) for number, line in enumerate(lines, start=1) if not line.startswith("#"))
    for in_ad, group in groupby(numbered, key=lambda numbered_line: bool(numbered_line[1])):
        if not in_ad:
            continue
        block = list(group)
        kept: dict[str, str] = {}
        for number, line in block:
            name = line.partition("=")[0].rstrip()
            if name.lower() in wanted and kept.setdefault(name.lower(), line) != line:
                raise PoolError(f"line {number}: a second {name} in one ad; ads must be separated by blank lines")
        ad = parse_long("\n".join(kept.values()))
        yield _with_start_evaluated(ad, partial(_long_expressions, block)) if len(ad) == len(kept) else {}
