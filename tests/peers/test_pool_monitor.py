"""The monitor against real collectors."""

import socket

import pytest

from infoprovider.model.summary import Health, Presence
from tests.infoprovider.ads import MAC, MATLAB, SITE, WINDOWS, cores, partitioned, static, summary_of
from tests.lab import Pool, wait_until


def first_summary(monitor, until):
    return monitor.ready()


@pytest.mark.parametrize("orphans", [2, 120])
def test_a_collectors_ads_count_as_a_dump_of_them_would(collector, monitored, orphans):
    ads = [*partitioned("a", jobs=[(3, 1024), (1, 512)], system=MAC), static("asleep", Offline=True)]
    ads += [static("away", system=WINDOWS, Absent=True), *partitioned("b", orphans, 2**20, [(1, 128)] * orphans)[1:]]
    collector.advertise(ads)
    summary = monitored(collector.config, first_summary)
    assert (summary.platforms, summary.absent_machines) == (summary_of(ads).platforms, 1)
    assert {each.presence for each in summary.classes} == set(Presence)
    assert summary.jobs.waiting is None, "there is no schedd to say"
    assert (summary.head_node.hostname, summary.default_target.filesystem_domain) == ("localhost", "site.example")


def test_static_slots_count_as_a_dump_would_though_one_differs_or_the_first_is_missing(collector, monitored):
    differences = [{}, {}, {"State": "Owner"}, {"OpSysAndVer": "Debian12"}, {"MATLAB_VERSION": "9.14"}]
    ads = [static("a", n, SlotID=n, TotalCpus=5, OpSysVer=907, **more) for n, more in enumerate(differences, start=1)]
    ads += [static("b", n, system=WINDOWS, SlotID=n) for n in (2, 3)]
    collector.advertise(ads)
    summary, expected = monitored(collector.config, first_summary, software=MATLAB), summary_of(ads, software=MATLAB)
    assert (summary.platforms, summary.classes) == (expected.platforms, expected.classes)


def test_text_that_is_not_utf_8_costs_a_machine_only_that_attribute(collector, monitored):
    collector.advertise([static()], extra=b'OpSysLongName = "Syst\xe8me"\n')
    assert [each.name for each in monitored(collector.config, first_summary).platforms] == ["almalinux9-x86_64"]


def test_the_site_constraint_leaves_out_other_slots(collector, monitored):
    collector.advertise([static("ours"), static("theirs", system=MAC, Guest=True)])
    assert monitored(collector.config, first_summary, constraint="Guest =!= true").machines == 1


def test_a_bad_constraint_is_named_and_no_summary_is_made_up(collector, monitored):
    async def test(monitor, until):
        assert "constraint is not a ClassAd expression: Guest ==" in await until(lambda: monitor.problem)
        assert monitor.summary is None

    monitored(collector.config, test, constraint="Guest ==")


def test_a_hung_collector_leaves_the_last_figures_degraded_until_it_answers_again(collector, monitored):
    collector.advertise(partitioned(jobs=[(3, 1024)]))

    async def test(monitor, until):
        seen = []
        monitor.subscribe(seen.append)
        await monitor.ready()
        with collector.hung("collector"):
            await until(lambda: monitor.summary.health is Health.DEGRADED)
            last_good = [each for each in seen if each.health is Health.OK][-1]
            # Either the monitor's deadline or HTCondor's own timeout may come first.
            failed = f"cannot query the collector at {collector.collector}: Failed communication with collector."
            causes = "no answer within 2 s", failed
            assert monitor.summary in [last_good.degraded(f"cannot read the pool: {cause}") for cause in causes]
            assert cores(monitor.summary) == (3, 5, 0)
        await until(lambda: seen[-1].health is Health.OK)
        assert monitor.summary.taken_at > last_good.taken_at

    monitored(collector.config, test, timeout_seconds=2)


def test_a_collector_that_stops_and_comes_back_empty_does_not_make_a_pool_of_zero(collector, monitored):
    collector.advertise([static()])

    async def test(monitor, until):
        await monitor.ready()
        collector.stop()
        await until(lambda: collector.collector in (monitor.problem or ""))
        collector.start()
        await until(lambda: "lists no machines" in monitor.problem)
        assert (monitor.summary.health, monitor.summary.machines) == (Health.DEGRADED, 1)

    monitored(collector.config, test)


def test_a_hung_schedd_degrades_the_site_but_leaves_the_machines_known(start, monitored):
    pool = start(Pool([], daemons=["COLLECTOR", "SCHEDD"]))

    async def test(monitor, until):
        await until(lambda: monitor.summary and monitor.summary.jobs.waiting == 0)
        with pool.hung("schedd"):
            await until(lambda: monitor.summary.jobs.waiting is None)
            await until(lambda: monitor.public_summary().health is Health.DEGRADED)
            assert monitor.summary.health is Health.OK

    monitored(pool.config, test, timeout_seconds=2)


def test_a_pool_that_stays_empty_is_believed_after_the_grace(collector, monitored):
    collector.advertise([static()])

    async def test(monitor, until):
        await monitor.ready()
        collector.forget("true")
        await until(lambda: monitor.summary.machines == 0)
        assert monitor.summary.health is Health.OK

    monitored(collector.config, test, empty_grace_seconds=0.5)


def test_cluster_ads_are_sent_renewed_and_withdrawn_though_another_collector_is_dead(collector, monitored):
    """The pool's own collector is the central one too, where the ads could most easily pass for machines."""
    collector.advertise([static("a"), static("w", cores=2, system=WINDOWS)])

    async def test(monitor, until):
        await until(lambda: len(collector.cluster_ads()) == 2)
        windows = collector.cluster_ads()["windows10-x86_64"]
        assert (windows["GlueCEStateFreeCPUs"], windows["GlueCEInfoContactString"]) == (2, SITE.contact("condor"))
        assert collector.slot_names() == {"slot1@a", "slot1@w"}
        collector.advertise([static("a", State="Claimed")])
        collector.forget('Machine == "w"')
        await until(lambda: [ad["GlueCEStateFreeCPUs"] for ad in collector.cluster_ads().values()] == [0])
        assert monitor.summary.machines == 1

    with socket.create_server(("127.0.0.1", 0)) as silent:
        centrals = f"127.0.0.1:{silent.getsockname()[1]}", collector.collector
        monitored(collector.config, test, central_collectors=centrals, advertise_seconds=0.2, timeout_seconds=100)
    assert wait_until(lambda: not collector.cluster_ads(), "the ads to be withdrawn", timeout=10)
