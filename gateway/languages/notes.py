"""The parts of a description that are accepted and have no effect. The job's log lists them."""

from collections.abc import Iterable, Iterator

from jobmanagers.faults import did_you_mean

_MAX_NOTES = 20


class Notes:
    """Collects the notes on one job. After the first few, more are dropped."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def add(self, text: str) -> None:
        if len(self._texts) < _MAX_NOTES:
            self._texts[text] = None
        else:
            self._texts["more was ignored than is listed here"] = None

    def ignored(self, place: str, name: str, known: Iterable[str] = ()) -> None:
        """Note that `name` is ignored. If it looks like one of the `known` names, suggest that one."""
        suggestion = did_you_mean(name[:60], known) if len(self._texts) < _MAX_NOTES else ""
        self.add(f"{place}: {name[:60]} is ignored{suggestion}")
