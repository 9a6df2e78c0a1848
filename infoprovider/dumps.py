"""Slots from the saved output of `condor_status -long`, `-json` or `-xml`."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from lxml import etree

from infoprovider.errors import PoolError
from infoprovider.platforms import HeadNode
from infoprovider.settings import InfoSettings
from infoprovider.slots import Ad, Slots, projection, read_slots

if TYPE_CHECKING:
    from infoprovider.site_clause import SiteClause


class _Recording(msgspec.Struct):
    head_node: HeadNode
    ads: list[dict[str, object]]


def read_dump(path: Path, settings: InfoSettings, requirements: str = "") -> Slots:
    try:
        return parse_dump(path.read_bytes(), settings, requirements)
    except OSError as error:
        raise PoolError(f"{path}: {error.strerror}") from error
    except PoolError as error:
        raise PoolError(f"{path}: {error}") from error


def read_recording(settings: InfoSettings) -> tuple[Slots, HeadNode]:
    """The mixed pool that ships with gridgate, and its head node. Needs no HTCondor."""
    recording = msgspec.json.decode((resources.files(__package__) / "recording.json").read_bytes(), type=_Recording)
    return read_slots(recording.ads, settings), recording.head_node


def parse_dump(data: bytes, settings: InfoSettings, requirements: str = "") -> Slots:
    """`requirements` are the site's."""
    rule = _site_clause(requirements) if requirements else None
    # PowerShell saves UTF-16, and Notepad a byte-order mark.
    text = data.decode(json.detect_encoding(data), errors="replace")
    first = text.lstrip()[:1]
    if not first:
        return Slots([])
    if first in "[{":
        ads = _json_ads(text)
    elif not find_spec("classad2"):
        raise PoolError("only a -json dump can be read without the htcondor package, which exists for Linux alone")
    else:
        ads = (
            _xml_ads(text)
            if first == "<"
            else list(_long_ads(text, (*projection(settings), *(rule.attributes if rule else ()))))
        )
    slots = read_slots(ads, settings)
    if slots.unreadable_ads and not slots.slots:
        raise PoolError("no ad has both a Name and Cpus; expected the output of condor_status -long, -json or -xml")
    return replace(slots, shut_out=rule.shut_out(ads)) if rule else slots


def _site_clause(requirements: str) -> "SiteClause":
    if not find_spec("classad2"):
        raise PoolError("[condor] requirements need the htcondor package, which exists for Linux alone")
    from infoprovider.site_clause import SiteClause

    return SiteClause(requirements)


def _json_ads(text: str) -> list[Ad]:
    try:
        ads = msgspec.json.decode(text, type=list[object])
    except (msgspec.DecodeError, RecursionError) as error:
        raise PoolError(f"not the output of condor_status -json: {error}") from error
    return [ad if isinstance(ad, dict) else {} for ad in ads]


def _xml_ads(text: str) -> list[Ad]:
    from infoprovider.ad_json import parse_xml

    # The bindings stop in silence where a file is cut short, so lxml checks it first.
    try:
        root = etree.fromstring(text.lstrip().encode(), etree.XMLParser(encoding="utf-8", resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise PoolError(f"not the output of condor_status -xml: {error.msg}") from error
    if root.tag != "classads":
        raise PoolError(f"not the output of condor_status -xml: the root element is <{root.tag}>, not <classads>")
    # The bindings can loop for ever in a list. Nothing that is counted is one.
    for nested in root.findall("c/a//l"):
        nested.clear()
        nested.tag, nested.text = "e", "{}"
    for string in root.iter("s"):
        string.text = string.text or ""  # They misread <s/>.
    return [parse_xml(etree.tostring(ad, encoding="unicode", with_tail=False)) for ad in root.iterfind("c")]


def _long_ads(text: str, attributes: tuple[str, ...]) -> Iterator[Ad]:
    """Only the lines that matter go to the bindings, which would drop the rest of an ad after any that they reject."""
    from infoprovider.ad_json import parse_long

    wanted = {name.lower() for name in ("MyType", *attributes)}
    lines = enumerate((line.strip() for line in re.split(r"\r*\n|\r", text.replace("\0", ""))), start=1)
    for in_ad, block in groupby(
        (each for each in lines if not each[1].startswith("#")), key=lambda each: bool(each[1])
    ):
        if not in_ad:
            continue
        kept: dict[str, str] = {}
        for number, line in block:
            name = line.partition("=")[0].rstrip()
            if kept.get(name.lower(), line) != line:
                raise PoolError(f"line {number}: a second {name} in one ad; ads must be separated by blank lines")
            if name.lower() in wanted:
                kept[name.lower()] = line
        ad = parse_long("\n".join(kept.values()))
        yield ad if len(ad) == len(kept) else {}
