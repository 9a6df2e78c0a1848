"""From the bindings' ads to plain ones."""

from contextlib import suppress

import classad2
import msgspec

from infoprovider.model.slots import Ad

_decode = msgspec.json.Decoder(dict[str, object]).decode


def plain(ad: classad2.ClassAd) -> Ad:
    """One trip through JSON costs far less than a call into the bindings for each attribute."""
    try:
        return _decode(ad.printJson())
    except ValueError:
        return _legible_part(ad)


def parse_long(text: str) -> Ad:
    return _parse(text, classad2.ParserType.Old)


def parse_xml(text: str) -> Ad:
    return _parse(text, classad2.ParserType.XML)


def _parse(text: str, syntax: classad2.ParserType) -> Ad:
    """One ad, which is empty if the bindings reject it."""
    try:
        return plain(classad2.parseNext(text, syntax) or classad2.ClassAd())
    except ValueError:
        return {}


def _legible_part(ad: classad2.ClassAd) -> Ad:
    """A machine can advertise text that is not UTF-8. That costs it the attribute, not its place in the pool."""
    attributes: dict[str, object] = {}
    for name in ad:
        with suppress(ValueError):
            attributes |= _decode(classad2.ClassAd({name: ad.lookup(name)}).printJson())
    return attributes
