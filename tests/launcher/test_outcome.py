"""Which of a job's failures is its cause, in whatever order they are heard."""

import signal

from actormpi.launcher.outcome import JobOutcome, Process


def joined_job(size, survive=False):
    processes = [Process(None, rank, 1) for rank in range(size)]
    outcome = JobOutcome(processes, survive)
    for process in processes:
        outcome.joining(process)
        outcome.joined(process, process.first)
    return outcome, *processes


def test_a_death_that_is_heard_of_after_its_effects_is_still_the_cause():
    outcome, first, second, third = joined_job(3)
    outcome.raised(first, 0, "RankFailedError", "traceback", knock_on=True)
    outcome.exited(first, 1, stopped=False)
    outcome.exited(second, -signal.SIGINT, stopped=True)
    outcome.exited(third, -signal.SIGSEGV, stopped=False)
    assert (outcome.cause.summary, outcome.status) == ("rank 2 was killed by SIGSEGV", 139)


def test_a_survived_death_leaves_the_status_alone_but_a_chosen_exit_does_not():
    outcome, first, second, _ = joined_job(3, survive=True)
    outcome.exited(first, -signal.SIGKILL, stopped=False)
    assert (outcome.cause, outcome.status) == (None, 0)
    outcome.exiting(second, 1, 3, knock_on=False)
    assert (outcome.cause, outcome.status) == (None, 3)


def test_a_job_that_nobody_survives_has_failed():
    outcome, only = joined_job(1, survive=True)
    outcome.exited(only, -signal.SIGKILL, stopped=False)
    assert outcome.status == 137


def test_a_death_before_joining_cannot_be_survived():
    processes = [Process(None, rank, 1) for rank in range(2)]
    outcome = JobOutcome(processes, survive=True)
    outcome.exited(processes[1], -signal.SIGKILL, stopped=False)
    assert outcome.cause.ranks == (1,)
