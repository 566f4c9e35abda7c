"""Find out, as messages arrive, whether the ring or the kernel moves them faster.

That depends on how far apart the two cores are, on the size of the arrays' pages and on who
has touched them last. All of these change while a job runs, so the slower way is tried again
now and then: the more rarely, the more it has lost by. Trials cost about 1% of the time.
"""

from __future__ import annotations

import cython
from cython.cimports.actormpi.base.native import now

from actormpi.transport.link import Transfer

TRIAL = cython.declare(cython.long, 2)  # Messages in a trial. The first finds the caches cold.
SOONEST = cython.declare(cython.long, 32)  # Messages between two trials.
LATEST = cython.declare(cython.long, 256)


class PathTuner:
    """The two ways' costs for one kind of message, in nanoseconds for 64 KiB."""

    kernel_leads: cython.bint
    cost: cython.long  # The leader's.
    rival: cython.long  # The other's, at its last trial.
    countdown: cython.long  # Messages until the next trial.
    tried: cython.long
    free_at: cython.long  # When the last message had come.

    def __init__(self, kernel_leads: bool) -> None:
        self.kernel_leads = kernel_leads
        self.countdown = TRIAL + 1

    def picks_kernel(self) -> cython.bint:
        self.countdown -= 1
        return self.kernel_leads == (self.countdown >= 0)

    def record(self, kernel: cython.bint, cost: cython.long) -> None:
        if kernel == self.kernel_leads:
            # One message that was held up can raise the cost only a little.
            known: cython.bint = 0 < self.cost < cost
            self.cost = (7 * self.cost + min(cost, 2 * self.cost)) >> 3 if known else cost
            if self.cost > self.rival > 0:
                self.countdown = min(self.countdown, TRIAL)
        elif self.countdown < 0:
            self.rival = min(self.rival, cost) if self.tried else cost
            self.tried += 1
            if self.tried == TRIAL:
                self._judge()

    def _judge(self) -> None:
        self.tried = 0
        self.countdown = SOONEST
        if self.rival < self.cost:
            self.countdown = 2 * TRIAL  # The old leader may only have been unlucky.
            self.kernel_leads = not self.kernel_leads
            self.cost, self.rival = self.rival, self.cost
        elif self.cost:
            lost: cython.long = 96 * TRIAL * (self.rival - self.cost) // self.cost
            self.countdown = min(SOONEST + lost, LATEST)


class TimedTransfer(Transfer):
    """Times the body of one message for a race, if it has one."""

    tuner: PathTuner | None
    nbytes: cython.Py_ssize_t
    began: cython.long

    def enter(self, tuner: PathTuner | None) -> TimedTransfer:
        self.tuner = tuner
        self.began = now()
        return self

    def arrived(self) -> cython.int:
        tuner: PathTuner | None = self.tuner
        if tuner is not None:
            time: cython.long = now()
            spent: cython.long = time - max(self.began, tuner.free_at)  # Not the wait in line.
            tuner.free_at = time
            tuner.record(self.direct, spent * 64 // (self.nbytes >> 10) + 1)
        return 0
