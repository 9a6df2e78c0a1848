"""Lists of node names in Slurm's short form, such as `gpu,n[001-120,130]`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

_ITEM = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")


def compress(names: Iterable[str]) -> str:
    """Write names in the short form."""
    plain, numbers = [], defaultdict(list)
    for name in names:
        prefix = name.rstrip("0123456789")
        if digits := name[len(prefix) :]:
            numbers[prefix, len(digits)].append(int(digits))
        else:
            plain.append(name)
    numbered = [f"{prefix}[{','.join(_ranges(found, width))}]" for (prefix, width), found in numbers.items()]
    return ",".join(sorted(plain + numbered))


def _ranges(numbers: list[int], width: int) -> Iterator[str]:
    present = set(numbers)
    firsts = sorted(number for number in present if number - 1 not in present)
    lasts = sorted(number for number in present if number + 1 not in present)
    for first, last in zip(firsts, lasts, strict=True):
        yield f"{first:0{width}}" if first == last else f"{first:0{width}}-{last:0{width}}"


@lru_cache(maxsize=256)
def expand(node_list: str) -> dict[str, None]:
    """Return the names in a list, in its order, as the keys of a dict. Do not change it."""
    return dict.fromkeys(name for item in _ITEM.findall(node_list) for name in _names(item))


def _names(item: str) -> list[str]:
    prefix, bracket, rest = item.partition("[")
    if not bracket:
        return [item]
    ranges, _, rest = rest.partition("]")
    names, suffixes = [], _names(rest)
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        numbers = range(int(first), int(last or first) + 1)
        names += [f"{prefix}{number:0{len(first)}}{suffix}" for number in numbers for suffix in suffixes]
    return names
