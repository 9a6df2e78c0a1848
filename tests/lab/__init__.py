"""Real peers on one machine, for the tests and the benchmarks. See docs/contributing.md."""

from tests.lab.credentials import Credentials
from tests.lab.folders import shared_folder
from tests.lab.gate import Gate
from tests.lab.gateway import GRIDGATE, Gateway
from tests.lab.gram5 import Gram5
from tests.lab.gram_client import GramClient, shell
from tests.lab.machines import MACHINES, Card, Machine
from tests.lab.needs import IS_ROOT, need, need_programs, need_root
from tests.lab.network import free_port
from tests.lab.pool import OLD, CentralCollector, Pool
from tests.lab.user import User, succeeded
from tests.lab.waiting import wait_until

__all__ = [
    "GRIDGATE",
    "IS_ROOT",
    "MACHINES",
    "OLD",
    "Card",
    "CentralCollector",
    "Credentials",
    "Gate",
    "Gateway",
    "Gram5",
    "GramClient",
    "Machine",
    "Pool",
    "User",
    "free_port",
    "need",
    "need_programs",
    "need_root",
    "shared_folder",
    "shell",
    "succeeded",
    "wait_until",
]
