"""Whole-cluster ClassAds, one for each platform, with the GLUE 1.3 names that OSG's ReSS used."""

from infoprovider.formats.glue2_shares import pool_serving_state
from infoprovider.model.site import Site
from infoprovider.model.summary import PlatformSummary, PoolSummary, Value

AD_TYPE = "GridCluster"
"""Not `Machine`, so that no tool counts these ads as slots."""


def cluster_ads(summary: PoolSummary) -> list[dict[str, Value]]:
    return [
        _ad(pool, platform, is_default_queue=pool.manager == summary.manager)
        for pool in summary.pools
        for platform in pool.platforms
        if platform.in_queue(pool.site.default_queue).has_machines
    ]


def render(summary: PoolSummary, now: float) -> bytes:
    """Write the ads in the format that `condor_status -long` prints and `condor_advertise -multiple` reads."""
    ads = ("".join(f"{name} = {_literal(value)}\n" for name, value in ad.items()) for ad in cluster_ads(summary))
    return "\n".join(ads).encode()


def _ad(summary: PoolSummary, platform: PlatformSummary, *, is_default_queue: bool) -> dict[str, Value]:
    site, jobs = summary.site, platform.jobs
    queue = site.default_queue
    name = f"{site.contact(summary.manager)}-{platform.name}"
    # ReSS describes one kind of host. Use the most common, so that a job which fits does not wait for a rare one.
    typical = max(platform.memory_classes, key=lambda group: group.machines)
    largest, cores = platform.largest_job(queue), platform.cores_in(queue)
    ad: dict[str, Value | None] = {
        "MyType": AD_TYPE,
        "Name": name,
        "GlueSiteName": summary.site_name,
        "GlueCEUniqueID": name,
        "GlueCEName": queue.name,
        "GlueClusterUniqueID": name,
        "GlueSubClusterUniqueID": name,
        "GlueSubClusterName": platform.name,
        "GlueCEInfoContactString": site.contact(summary.manager),
        "GlueCEInfoHostName": site.hostname,
        "GlueCEInfoGatekeeperPort": site.gram_port,
        "GlueCEInfoJobManager": summary.manager,
        "GlueCEInfoLRMSType": summary.manager,
        "GlueCEAccessControlBaseRule": ",".join(f"VO:{vo}" for vo in summary.vos) or None,
        "GlueCEInfoTotalCPUs": cores.total,
        "GlueCEStateStatus": pool_serving_state(summary).capitalize(),
        "GlueCEStateFreeCPUs": cores.free,
        "GlueCEStateFreeJobSlots": cores.free,
        "GlueCEStateRunningJobs": jobs.running,
        "GlueCEStateWaitingJobs": jobs.waiting,
        "GlueCEStateTotalJobs": jobs.total,
        "GlueCEPolicyAssignedJobSlots": cores.total,
        "GlueCEPolicyMaxSlotsPerJob": largest.cores,
        "GlueCEPolicyMaxWallClockTime": _minutes(queue.max_wall_seconds),
        "GlueCEPolicyMaxCPUTime": _minutes(queue.max_cpu_seconds),
        "GlueSubClusterLogicalCPUs": cores.total,
        "GlueHostArchitecturePlatformType": platform.arch,
        "GlueHostArchitectureSMPSize": typical.cores,
        "GlueHostMainMemoryRAMSize": typical.memory_mib,
        "GlueHostOperatingSystemName": platform.platform.os_name,
        "GlueHostOperatingSystemRelease": platform.platform.os_version or None,
        "GlueHostNetworkAdapterOutboundIP": summary.outbound_network,
        "GlueHostNetworkAdapterInboundIP": summary.inbound_network,
        "GlueHostApplicationSoftwareRunTimeEnvironment": _software_tags(site, platform),
        "GridgateURL": site.url,
        "GridgateOSFamily": platform.os_family,
        "GridgateMachines": platform.machines,
        "GridgateBusyCPUs": cores.busy,
        "GridgateUnavailableCPUs": cores.unavailable,
        "GridgateTotalGPUs": platform.gpus.total,
        "GridgateFreeGPUs": platform.gpus.free,
        "GridgateMaxMemoryPerJob": largest.memory_mib,
        "GridgateMaxGPUsPerJob": largest.gpus,
        "GridgateRequirements": platform.requirements,
        "GridgateRecipe": platform.recipe,
        "GridgateReachedByDefault": platform.reached_by_default and is_default_queue,
        "GridgateIsDefaultQueue": is_default_queue,
        "GridgateIsDefaultSystem": platform.is_default_system,
        "GridgateHealth": summary.health.value,
        "GridgateTakenAt": int(summary.taken_at),
    }
    return {attribute: value for attribute, value in ad.items() if value is not None}


def _minutes(seconds: int | None) -> int | None:
    return None if seconds is None else seconds // 60


def _software_tags(site: Site, platform: PlatformSummary) -> str | None:
    tags = ["-".join(filter(None, package.name_and_version)) for package in platform.software]
    # A comma separates the tags, and the -long syntax cannot tell a final backslash from an escaped quote.
    return ",".join(tag.replace(",", "_").replace("\\", "/") for tag in dict.fromkeys([*tags, *site.runtimes])) or None


def _literal(value: Value) -> str:
    """Write a value in the -long syntax, where a quote is the only character that is escaped."""
    if isinstance(value, str):
        return '"' + value.replace('"', '\\"') + '"'
    return str(value).lower()
