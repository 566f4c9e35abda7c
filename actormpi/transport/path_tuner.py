"""Find out, as messages arrive, whether the ring or CMA moves them faster.

That depends on how far apart the two cores are, on the size of the arrays' pages and on who
has touched them last. All of these change while a job runs, so the slower path is tried again
now and then: the more rarely, the more it has lost by.
"""

from __future__ import annotations

import cython

TRIAL_MESSAGES = cython.declare(cython.long, 2)  # The first of them finds the caches cold.
MIN_MESSAGES_BETWEEN_TRIALS = cython.declare(cython.long, 32)
MAX_MESSAGES_BETWEEN_TRIALS = cython.declare(cython.long, 256)
TIME_PER_TIME_LOST = cython.declare(cython.long, 96)  # So trials cost about 1% of the time.


class PathTuner:
    """The two paths' costs for one kind of message, in nanoseconds for 64 KiB."""

    cma_leads: cython.bint
    cost: cython.long  # Of the leading path.
    rival: cython.long  # Of the other, at its last trial.
    countdown: cython.long  # Messages until the next trial; negative during it.
    tried: cython.long
    last_arrival: cython.long

    def __init__(self, cma_leads: bool) -> None:
        self.cma_leads = cma_leads
        self.countdown = TRIAL_MESSAGES + 1

    def picks_cma(self) -> cython.bint:
        self.countdown -= 1
        return self.cma_leads == (self.countdown >= 0)

    def record(
        self, cma: cython.bint, nbytes: cython.Py_ssize_t, began: cython.long, ended: cython.long
    ) -> None:
        """Take the times of a message, in nanoseconds."""
        # The time that it spent queued behind the last message is not its own.
        spent: cython.long = ended - max(began, self.last_arrival)
        cost: cython.long = spent * 64 // (nbytes >> 10) + 1
        self.last_arrival = ended
        if cma == self.cma_leads:
            # One message that was held up can raise the cost only a little.
            known: cython.bint = 0 < self.cost < cost
            self.cost = (7 * self.cost + min(cost, 2 * self.cost)) >> 3 if known else cost
            if self.cost > self.rival > 0:
                self.countdown = min(self.countdown, TRIAL_MESSAGES)
        elif self.countdown < 0:
            self.rival = min(self.rival, cost) if self.tried else cost
            self.tried += 1
            if self.tried == TRIAL_MESSAGES:
                self._end_trial()

    def _end_trial(self) -> None:
        self.tried = 0
        self.countdown = MIN_MESSAGES_BETWEEN_TRIALS
        if self.rival < self.cost:
            self.countdown = 2 * TRIAL_MESSAGES  # The old leader may only have been unlucky.
            self.cma_leads = not self.cma_leads
            self.cost, self.rival = self.rival, self.cost
        elif self.cost:
            lost: cython.long = TRIAL_MESSAGES * (self.rival - self.cost)
            self.countdown += TIME_PER_TIME_LOST * lost // self.cost
            self.countdown = min(self.countdown, MAX_MESSAGES_BETWEEN_TRIALS)
