"""DRMAA's partial timestamps."""

import re
from datetime import date, datetime, time, timedelta

_FORM = re.compile(r"(?:(?:(?:(\d\d)?(\d\d)/)?(\d\d?)/)?(\d\d?) )?(\d\d?):(\d\d)(?::(\d\d))?(?: ([-+]\d\d:\d\d))?")
_LONGEST_GAP_DAYS = 8 * 366  # between two 29ths of February


def start_time(text: str, now: datetime | None = None) -> datetime:
    """Return the moment that a timestamp names. If it has no year, that is the next match. Raises ValueError."""
    if not (parts := _FORM.fullmatch(text.strip())):
        raise ValueError(f"expected [[[[CC]YY/]MM/]DD ]hh:mm[:ss][ +hh:mm], not {text!r}")
    century, year, month, day, hour, minute, second = (int(part) if part else None for part in parts.groups()[:7])
    zone = datetime.strptime(parts[8], "%z").tzinfo if parts[8] else None
    now = (now or datetime.now()).astimezone(zone)
    clock = time(hour or 0, minute or 0, second or 0, tzinfo=zone)
    if year is not None:
        century = century or now.year // 100
        return datetime.combine(date(century * 100 + year, month or 0, day or 0), clock).astimezone(zone)
    for ahead in range(_LONGEST_GAP_DAYS):
        moment = datetime.combine(now.date() + timedelta(ahead), clock).astimezone(zone)
        if moment >= now and day in (None, moment.day) and month in (None, moment.month):
            return moment
    raise ValueError(f"no year has the day {text!r}")
