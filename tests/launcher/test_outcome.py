"""Which of a job's failures is its cause, in whatever order they are heard."""

import signal

from actormpi.launcher.outcome import JobOutcome, Process


def joined_job(size, survive=False):
    processes = [Process(None, rank, 1) for rank in range(size)]
    verdict = JobOutcome(processes, survive)
    for process in processes:
        verdict.joining(process)
        verdict.joined(process, process.first)
    return verdict, *processes


def test_a_death_that_is_heard_of_after_its_effects_is_still_the_cause():
    verdict, first, second, third = joined_job(3)
    verdict.raised(first, 0, "RankFailedError", "traceback", knock_on=True)
    verdict.exited(first, 1, stopped=False)
    verdict.exited(second, -signal.SIGINT, stopped=True)
    verdict.exited(third, -signal.SIGSEGV, stopped=False)
    assert (verdict.cause.summary, verdict.status) == ("rank 2 was killed by SIGSEGV", 139)


def test_a_survived_death_leaves_the_status_alone_but_a_chosen_exit_does_not():
    verdict, first, second, _ = joined_job(3, survive=True)
    verdict.exited(first, -signal.SIGKILL, stopped=False)
    assert (verdict.cause, verdict.status) == (None, 0)
    verdict.exiting(second, 1, 3, knock_on=False)
    assert (verdict.cause, verdict.status) == (None, 3)


def test_a_job_that_nobody_survives_has_failed():
    verdict, only = joined_job(1, survive=True)
    verdict.exited(only, -signal.SIGKILL, stopped=False)
    assert verdict.status == 137


def test_a_death_before_joining_cannot_be_survived():
    processes = [Process(None, rank, 1) for rank in range(2)]
    verdict = JobOutcome(processes, survive=True)
    verdict.exited(processes[1], -signal.SIGKILL, stopped=False)
    assert verdict.cause.ranks == (1,)
