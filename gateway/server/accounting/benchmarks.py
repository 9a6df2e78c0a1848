"""The benchmark by which a run is normalised."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.server.jobs.usage import Share
from infoprovider.settings import BenchmarkSettings

_PER_HEPSCORE = {"HEPscore23": 1, "HEPSPEC": 1, "Si2k": 250}  # as APEL converts them, and in its order of choice


class Benchmark(NamedTuple):
    name: str
    per_core: float


def run_benchmark(shares: Sequence[Share], site: BenchmarkSettings) -> Benchmark | None:
    """Return the mean of the machines' benchmarks, weighted by core time. If any machine has none, the run has none."""
    used = [share for share in shares if share.of_core_time] or [Share("", 1, 1, (), None)]
    name, hepscore = "", 0.0
    for share in used:
        benchmark = _machine_benchmark(share, site)
        if benchmark is None:
            return None
        name = name or benchmark.name
        hepscore += share.of_core_time * benchmark.per_core / _PER_HEPSCORE[benchmark.name]
    return Benchmark(name, hepscore * _PER_HEPSCORE[name])


def _machine_benchmark(share: Share, site: BenchmarkSettings) -> Benchmark | None:
    own = dict(share.benchmarks)
    for name in (site.name, *_PER_HEPSCORE):
        if name in own:
            return Benchmark(name, own[name])
    if share.scaling and site.per_core:
        return Benchmark(site.name, share.scaling * site.per_core)
    score = site.score(share.platform)
    return Benchmark(site.name, score) if score else None
