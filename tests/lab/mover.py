"""One job's transfers, made by the agent's own code in the test's process. It needs the fixture `reactor_use`."""

import os

from twisted.internet import reactor

from gateway.agent.messages import AgentSetup
from gateway.agent.places import Places
from gateway.agent.stores import Stores
from gateway.agent.transfers import FileMovers
from gateway.model.request import JobRequest, Transfer
from gateway.settings.storage import StorageSettings
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError
from tests.lab.reactor_thread import in_reactor


class Mover:
    """Has the proxy of `user` if one is given. `storage` is the table [storage]."""

    def __init__(self, folder, ca_dir, user=None, token=None, local_addresses=None, **storage):
        self.spool = folder / "spool"
        self.spool.mkdir(parents=True)
        self.token_file = self.spool / "token"
        if token:
            self.token_file.write_text(token)
        proxy = str(user.proxy if user else self.spool / "proxy")
        environment = {"PATH": os.environ["PATH"], "GLOBUS_LOCATION": "/usr", "X509_CERT_DIR": str(ca_dir)}
        job = JobDescription(
            "/bin/true",
            str(folder),
            str(self.spool),
            head_node_environment=(("X509_USER_PROXY", proxy),),
            proxy=proxy,
            token=str(self.token_file) if token else None,
        )
        setup = AgentSetup(
            account="",
            records=folder,
            ca_dir=ca_dir,
            signing_policies={},
            environment=environment,
            storage=StorageSettings(**storage),
            backends={},
            software={},
        )
        self.request = JobRequest(job, local_addresses=local_addresses)
        self.movers = FileMovers(reactor, setup, Stores(), Places())
        self.mover = self.movers.for_job(self.request)

    def move(self, source, destination, **options):
        self.move_all([Transfer("files", str(source), str(destination), **options)])

    def move_all(self, transfers):
        """One after another, as the files of one stage-in."""
        try:
            for transfer in transfers:
                self.mover.check(transfer)
                in_reactor(self.mover.move, transfer)
        finally:
            in_reactor(self.mover.close)

    def failure(self, source, destination, **options):
        """The message of a transfer that must be refused, or fail."""
        try:
            self.move(source, destination, **options)
        except JobError as error:
            return str(error)
        raise AssertionError(f"{source} was copied to {destination}")
