import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from infoprovider.support.waits import Lock, Signal, shielded, with_timeout


@pytest.mark.parametrize("places", [1, 3])
def test_a_long_line_has_its_turns_in_order_and_leaves_the_places_free(places):
    turn, gate, served = Lock(places), Signal(), []

    async def take(number):
        async with turn:
            if number < places:
                await gate.wait()
            served.append(number)

    for number in range(5000):
        Deferred.fromCoroutine(take(number))
    assert (served, turn.is_taken) == ([], True)
    gate.fire()
    assert [number for number in served if number >= places] == list(range(places, 5000))
    assert (len(served), turn.tokens) == (5000, places)


def test_a_bell_wakes_only_those_who_still_wait():
    bell, clock = Signal(), Clock()
    impatient, patient = with_timeout(clock, 1, bell.wait()), bell.wait()
    clock.advance(1)
    assert (impatient.called, patient.called) == (True, False)
    bell.fire()
    assert (patient.called, bell.wait().called) == (True, False)


def test_shielded_work_goes_on_when_its_caller_gives_up():
    work, clock = Deferred(), Clock()
    given_up = with_timeout(clock, 1, shielded(work))
    clock.advance(1)
    assert (given_up.result, work.called) == (None, False)
