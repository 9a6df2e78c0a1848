"""A client for a gateway's HTTPS interface. It starts no reactor and needs no HTCondor. See docs/python.md."""

from gateway.client.client import Client
from gateway.client.credentials import Proxy, Token, TokenFile
from gateway.client.errors import NoReply, Refused, Unreachable
from gateway.client.request import Needs, Request, command
from gateway.client.results import collect, download_all
from gateway.client.rsl_request import from_rsl
from gateway.client.sites.broker import Broker
from gateway.client.sites.offers import Offer, query_offers
from gateway.client.submit_file.requests import from_submit_file
from gateway.client.tasks import Tasks
from gateway.model.documents import EarlierResult, FileRecord, JobRecord, Order, TaskState, Until
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State

__all__ = [
    "Broker",
    "Cause",
    "Client",
    "EarlierResult",
    "FileRecord",
    "JobError",
    "JobRecord",
    "Needs",
    "NoReply",
    "Offer",
    "Order",
    "Proxy",
    "Refused",
    "Request",
    "State",
    "TaskState",
    "Tasks",
    "Token",
    "TokenFile",
    "Unreachable",
    "Until",
    "collect",
    "command",
    "download_all",
    "from_rsl",
    "from_submit_file",
    "query_offers",
]  # fmt: skip
