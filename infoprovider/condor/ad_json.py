"""Convert the bindings' ClassAds to plain dicts. Importing this loads the bindings."""

from contextlib import suppress

import classad2
import msgspec

from infoprovider.condor.slot_ads import Ad

_decode = msgspec.json.Decoder(dict[str, object]).decode


def ad_to_dict(ad: classad2.ClassAd) -> Ad:
    """Return the ad as a dict. Going through JSON is much faster than calling the bindings for each attribute."""
    try:
        return _decode(ad.printJson())
    except ValueError:
        return _readable_attributes(ad)


def parse_long(text: str) -> Ad:
    return _parse(text, classad2.ParserType.Old)


def parse_xml(text: str) -> Ad:
    return _parse(text, classad2.ParserType.XML)


def _parse(text: str, syntax: classad2.ParserType) -> Ad:
    """Parse one ad. The result is empty if the bindings reject it."""
    try:
        return ad_to_dict(classad2.parseNext(text, syntax) or classad2.ClassAd())
    except ValueError:
        return {}


def _readable_attributes(ad: classad2.ClassAd) -> Ad:
    """Return the attributes that are valid UTF-8, so that one bad attribute does not lose the whole machine."""
    attributes: dict[str, object] = {}
    for name in ad:
        with suppress(ValueError):
            attributes |= _decode(classad2.ClassAd({name: ad.lookup(name)}).printJson())
    return attributes
