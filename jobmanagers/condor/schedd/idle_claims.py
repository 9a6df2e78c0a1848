"""Gives the machine of an account's last job to its next one, without a wait for the negotiator.

In a chain or a throttled array, the next job enters the queue only after the last one has left it. By then the schedd
would have given up the machine, and with HTCondor's usual timing the new job would wait 20 to 60 s. So a job asks the
schedd to keep its claim for a moment, as DAGMan's jobs do. Left alone, the schedd looks at an idle claim only every
five minutes. So it is prompted when a job may be able to use the claim, and again when it should give the claim back.
"""

import math
from collections import deque
from contextlib import suppress

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall

from infoprovider.support.background import in_background
from infoprovider.support.reactor import Clock
from infoprovider.support.services import AsyncService
from jobmanagers.batch.system import SchedulerUnreachable
from jobmanagers.condor.schedd.client import Schedd
from jobmanagers.condor.schedd.requests import UseIdleClaims
from jobmanagers.condor.submit.description import KEEP_CLAIM_SECONDS
from jobmanagers.description import JobDescription

# The schedd counts whole seconds from the exit of the shadow. This must be over before the server ends an idle agent.
_RELEASE_SECONDS = KEEP_CLAIM_SECONDS + 2
_TRIAL_SECONDS = 300  # how long the answer to a prompt is taken to hold
_PAUSES = (0.1, 1)  # The last job's shadow must have exited, and nothing tells of that.


class IdleClaims(AsyncService):
    def __init__(self, clock: Clock, schedd: Schedd) -> None:
        self.is_for_chains = False  # otherwise only throttled arrays keep claims
        self._clock = clock
        self._schedd = schedd
        self._refuses_prompts = False
        self._prompted_at = -math.inf
        self._prompts: dict[float, IDelayedCall] = {}  # by their times
        self._ends: deque[float] = deque()  # when the jobs ended whose claims may still be idle
        self._submitted_at = -math.inf
        self._is_due = False
        self._work: Deferred[None] | None = None

    @property
    def _is_prompting(self) -> bool:
        return self._work is not None and not self._work.called

    @property
    def is_idle(self) -> bool:
        """A claim that only waits to be given back does not keep the agent from making room for another account's."""
        return not self._is_prompting and all(time > self._clock.seconds() + max(_PAUSES) for time in self._prompts)

    async def stop(self) -> None:
        for prompt in self._prompts.values():
            prompt.cancel()
        self._prompts.clear()
        if self._work:
            self._work.cancel()

    async def should_keep(self, job: JobDescription) -> bool:
        """Tell whether a new job may be part of a chain: it follows a pause, or a job's end. Most of a burst do not."""
        follows_pause = self._submitted_at < self._clock.seconds() - KEEP_CLAIM_SECONDS
        if not (self._may_be_in_chain(job) and (follows_pause or self._has_idle_claim())):
            return False
        # A schedd that refuses prompts, by a submit requirement for example, would hold the claim for minutes.
        if self._prompted_at < self._clock.seconds() - _TRIAL_SECONDS:
            await self._prompt()
        return not self._refuses_prompts

    def note_submitted(self) -> None:
        self._submitted_at = self._clock.seconds()
        if self._has_idle_claim():
            self._ends.popleft()
            self.note_new_task()

    def note_new_task(self) -> None:
        for pause in _PAUSES:
            self._prompt_after(pause, step=pause)

    def note_ended(self, job: JobDescription) -> None:
        """Any such job may leave an idle claim, because it may have taken over a claim that was to be kept."""
        if (self._may_be_in_chain(job) and not self._refuses_prompts) or (job.task and job.task.is_throttled):
            self._forget_old_ends()
            self._ends.append(self._clock.seconds())
            self._prompt_after(_RELEASE_SECONDS, step=2)

    def _may_be_in_chain(self, job: JobDescription) -> bool:
        """A big slot is not kept for a chain: it would cost more while idle, and a small job might then fill it."""
        asked = job.resources
        is_small = job.count == asked.cores == 1 and not (asked.gpus or asked.whole_machine or job.array)
        return is_small and self.is_for_chains

    def _has_idle_claim(self) -> bool:
        self._forget_old_ends()
        return bool(self._ends)

    def _forget_old_ends(self) -> None:
        while self._ends and self._ends[0] < self._clock.seconds() - _RELEASE_SECONDS:
            self._ends.popleft()

    def _prompt_after(self, seconds: float, step: float) -> None:
        """The time is rounded up to a multiple of `step`, so that many jobs share one prompt."""
        now = self._clock.seconds()
        time = math.ceil((now + seconds) / step) * step
        if time not in self._prompts:
            self._prompts[time] = self._clock.callLater(time - now, self._on_due, time)

    def _on_due(self, time: float) -> None:
        del self._prompts[time]
        self._is_due = True
        if not self._is_prompting:
            self._work = in_background(self._prompt_while_due())

    async def _prompt_while_due(self) -> None:
        while self._is_due:
            self._is_due = False
            with suppress(SchedulerUnreachable):
                await self._prompt()

    async def _prompt(self) -> None:
        self._refuses_prompts = bool((await self._schedd.ask(UseIdleClaims())).refusal)
        self._prompted_at = self._clock.seconds()
