"""Made-up Slurm nodes, in the text that `scontrol show nodes` prints. tests/peers checks the real text."""

import msgspec

from infoprovider.aggregate.counting import Setup
from infoprovider.model.cluster import Partition
from infoprovider.model.site import Queue, Site
from infoprovider.settings import InfoSettings
from infoprovider.slurm.nodes import parse_nodes
from infoprovider.slurm.settings import ClusterSettings, Feature
from infoprovider.slurm.summary import summarise_nodes
from tests.infoprovider.ads import NOW

FEATURES = msgspec.convert(
    {
        "deb12": {"release": "debian12"},
        "el9": {"release": "almalinux9"},
        "grace": {"arch": "aarch64"},
        "julia": {"software": {"julia": "1.10", "APPS/X": True, "gone": False}},
    },
    dict[str, Feature],
)
SETTINGS = ClusterSettings(default_arch=("x86_64",), features=FEATURES)
PARTITIONS = (Partition("main", is_default=True), Partition("short", max_seconds=1800, max_cores_per_node=2))
QUEUES = (Queue("slurm", manager="slurm"), Queue("quick", manager="slurm", partition="short"))
DEFAULTS = {
    "arch": "x86_64",
    "cores": 8,
    "memory": 16384,
    "busy": 0,
    "used": 0,
    "state": "IDLE",
    "partitions": "main",
    "features": "deb12",
    "gres": "(null)",
    "gres_used": None,
    "tres": "",
    "kept": None,
    "comment": None,
}


def node(name, between="\n   ", **values):
    v = DEFAULTS | values
    lines = [
        f"NodeName={name} " + (f"Arch={v['arch']} " if v["arch"] else "") + "CoresPerSocket=8 ",
        f"CPUAlloc={v['busy']} CPUEfctv={v['cores']} CPUTot={v['cores'] + bool(v['kept'])} CPULoad=0.52",
        f"AvailableFeatures={v['features']}",
        f"ActiveFeatures={v['features']}",
        f"Gres={v['gres']}",
        v["gres_used"] and f"GresDrain=N/A{between}GresUsed={v['gres_used']}",
        f"NodeAddr={name} NodeHostName={name} Version=22.05.8",
        v["arch"] and "OS=Linux 6.1.0-18-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01) ",
        f"RealMemory={v['memory']} AllocMem={v['used']} FreeMem=N/A Sockets=1 Boards=1",
        v["kept"] and f"CoreSpecCount=1 MemSpecLimit={v['kept']}",
        f"State={v['state']} ThreadsPerCore=1 TmpDisk=0 Weight=2 Owner=N/A MCS_label=N/A",
        v["partitions"] and f"Partitions={v['partitions']} ",
        "BootTime=None SlurmdStartTime=None",
        "CfgTRES=cpu=8,mem=16G,billing=8,gres/gpu=7",
        f"AllocTRES={v['tres']}",
        "CurrentWatts=0 AveWatts=0",
        v["comment"] and f"Reason={v['comment']} [root@2024-01-03T01:50:02]{between}Comment={v['comment']}",
    ]
    return between.join(filter(None, lines)) + "\n\n"


def cluster_summary(*nodes, partitions=PARTITIONS, queues=QUEUES, **info):
    setup = Setup(Site("ce.example", queues=queues), InfoSettings(**info))
    return summarise_nodes(parse_nodes("".join(nodes), FEATURES), partitions, SETTINGS, setup, NOW)


MIXED_NODES = (
    node("secret1", partitions="main,short", busy=3, used=3072, state="MIXED"),
    node("secret2", features="deb12,julia"),
    node("secret3", features="el9", arch="aarch64", cores=4, gres="gpu:a100:2"),
)
