"""The order in which an agent gets a flood of cancels, and the messages that come behind it."""

from twisted.internet.testing import StringTransport

from gateway.agent.channel import Channel
from gateway.agent.messages import Advance, Ask, Ping, ToAgent
from gateway.model.request import Ending, JobRequest
from jobmanagers.description import JobDescription
from jobmanagers.manager import CANCELLED
from jobmanagers.states import State

REQUEST = JobRequest(JobDescription(executable="/bin/true", directory="/", spool="/spool"))


def advance(job_id, state, fault=None):
    return Advance(job_id, "condor", REQUEST, state, 0, False, fault, Ending.CANCEL, None)


def test_a_new_job_passes_the_cancels_but_no_message_passes_one_about_its_own_job():
    received, transport = [], StringTransport()
    server, agent = Channel(ToAgent, print, print), Channel(ToAgent, received.append, print)
    server.makeConnection(transport)
    agent.makeConnection(StringTransport())
    cancels = [advance(str(number), State.QUEUED, CANCELLED) for number in range(500)]
    new, later = advance("new", State.SUBMITTING), [advance("499", State.PREPARING), Ask(1, Ping())]
    for message in (*cancels, *later, new):
        server.send(message)
    while transport.producer:
        transport.producer.resumeProducing()
    agent.dataReceived(transport.value())
    assert received == [new, *cancels, *later]
