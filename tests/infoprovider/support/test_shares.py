import random
from collections import Counter

from twisted.internet.defer import Deferred

from infoprovider.support.background import in_background
from infoprovider.support.shares import Shares


class Crowd:
    """Work that holds its place until a test ends it."""

    def __init__(self, places):
        self.shares = Shares(places)
        self.running = []  # the owner, the job and the end of each, oldest first

    def add(self, owner, job, size=1):
        async def work():
            async with self.shares.place(owner, job, size):
                self.running.append(entry := (owner, job, Deferred()))
                try:
                    await entry[2]
                finally:
                    self.running.remove(entry)

        return [in_background(work()) for _ in range(size)]

    def end(self, index=0):
        self.running[index][2].callback(None)

    def jobs(self):
        return Counter(job for _, job, _ in self.running)


def test_a_lone_job_gets_all_that_it_asks_for():
    crowd = Crowd(32)
    crowd.add("ada", "lone", 8)
    assert crowd.jobs() == {"lone": 8}


def test_200_slow_jobs_leave_room_for_another_job_and_another_owner():
    crowd = Crowd(300)
    for number in range(200):
        crowd.add("ada", str(number), 8)
    crowd.add("ada", "quick")
    for number in range(200, 1000):
        crowd.add("ada", str(number), 8)
    crowd.add("ben", "other", 8)
    assert (crowd.jobs()["quick"], crowd.jobs()["other"]) == (1, 8)


def test_a_small_job_gets_one_of_the_next_places_but_a_stream_of_them_starves_no_large_one():
    crowd = Crowd(32)
    for number in range(200):
        crowd.add("ada", f"large {number}", 8)
    crowd.add("ada", "small")
    for _ in range(8):
        crowd.end()
    assert crowd.jobs()["small"]
    served = set()
    for number in range(3000):
        crowd.add("ada", f"small {number}")
        crowd.end()
        served |= crowd.jobs().keys()
    assert "large 199" in served


def test_owners_take_turns_when_there_are_more_of_them_than_places():
    crowd, order = Crowd(1), ""
    for owner in "abc":
        crowd.add(owner, owner, 3)
    while crowd.running:
        order += crowd.running[0][0]
        crowd.end()
    assert order == "abcabcabc"


def test_no_place_is_lost_or_given_twice_whatever_is_cancelled():
    chance, crowd, started = random.Random(1), Crowd(10), []
    for _ in range(3000):
        if chance.random() < 0.2:
            started += crowd.add(chance.choice("abc"), chance.choice("uvwxyz"), chance.randint(1, 8))
        elif chance.random() < 0.5 and started:
            started.pop(chance.randrange(len(started))).cancel()
        elif crowd.running:
            crowd.end(chance.randrange(len(crowd.running)))
        assert len(crowd.running) <= 10
    while crowd.running:
        crowd.end()
    assert all(work.called for work in started)
    for owner in range(11):
        crowd.add(str(owner), "job")
    assert len(crowd.running) == 10


def test_a_long_line_of_work_that_ends_at_once_does_not_overflow_the_stack():
    crowd, done = Crowd(1), []

    async def work(job):
        async with crowd.shares.place("ada", job):
            done.append(job)

    crowd.add("ada", "first")
    for number in range(5000):
        in_background(work(str(number)))
    crowd.end()
    assert len(done) == 5000
