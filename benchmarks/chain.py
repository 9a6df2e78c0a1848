"""Five jobs, each after the last, on a pool with HTCondor's stock timing, beside condor_submit and condor_wait.

The time is nearly all waiting, so all the chains run at once, each on a new pool. A chain's first job waits for the
negotiator whoever submits it. The runs start at even steps through its minute, as users would.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.campaigns import Site
from benchmarks.figures import Figure
from tests.lab import GRIDGATE, MACHINES, Credentials, Gateway, Pool, shared_folder, wait_until
from tests.lab.pool import STOCK_TIMING

STEPS = range(5)
CYCLE_SECONDS = STOCK_TIMING["NEGOTIATOR_INTERVAL"]


def one_by_one(site):
    for step in STEPS:
        assert site.run(GRIDGATE, "run", "--", "/bin/echo", step) == str(step)


def with_after(site):
    job = None
    for step in STEPS:
        job = site.run(GRIDGATE, "submit", *(["--after", job] if job else []), "--", "/bin/echo", step)
    site.run(GRIDGATE, "wait", job)
    assert site.run(GRIDGATE, "output", job) == str(STEPS[-1])


def directly(site):
    for step in STEPS:
        lines = f"executable = /bin/echo\narguments = {step}\noutput = out\nlog = log.{step}\nqueue\n"
        site.pool.submit(lines, site.user.account, site.folder)
        site.pool.run("condor_wait", site.folder / f"log.{step}")
        assert (site.folder / "out").read_text() == f"{step}\n"


WAYS = {one_by_one: "one `gridgate run` after another", with_after: "with --after"}


def start_site(stack, credentials, has_gateway):
    """Return the site, and the time at which its negotiator began."""
    pool = stack.enter_context(Pool([replace(MACHINES["linux-a"], java=False)], settings=STOCK_TIMING))
    log = pool.folder / "log/NegotiatorLog"
    wait_until(lambda: log.exists() and "Started Negotiation Cycle" in log.read_text(), "the first cycle")
    began = time.monotonic()
    folder = stack.enter_context(shared_folder("chain", mode=0o777))
    gateway = stack.enter_context(Gateway(credentials, pool)) if has_gateway else None
    return Site(credentials.alice, pool, gateway, folder, None), began


def measure(way, site, start):
    time.sleep(max(0, start - time.monotonic()))
    start = time.monotonic()
    way(site)
    return time.monotonic() - start


def figures(runs, _wanted):
    chains = {way: [] for way in (directly, *WAYS)}
    with shared_folder("bench") as folder, ExitStack() as stack, ThreadPoolExecutor(runs * len(chains)) as threads:
        credentials = Credentials(folder)
        for run in range(runs):
            for way, results in chains.items():
                site, began = start_site(stack, credentials, way is not directly)
                results.append(threads.submit(measure, way, site, began + CYCLE_SECONDS * (run + 0.5) / runs))
        seconds = {way: [result.result() for result in results] for way, results in chains.items()}
    for way, title in WAYS.items():
        title = f"A chain of {len(STEPS)} jobs with stock timing, {title} (s)"
        yield Figure(title, seconds[way], "condor_submit", seconds[directly], goal=3)
