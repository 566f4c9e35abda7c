"""Remote ranks when ssh is cut, stopped or signalled."""

import signal

import psutil
import pytest
from test_many_hosts import head, ip, ssh  # noqa: F401
from test_preemption import SAVING, processes, read


def test_ranks_outlive_a_stopped_launcher_but_not_a_cut_link(head, ssh):  # noqa: F811
    # Rank 1 prints so much that its host agent is blocked in a write.
    program = "echo $$; sleep 4; test $ACTORMPI_RANK = 1 && exec yes; exec sleep 600"
    job = head.start("run", *ssh, "--host", "a,b", "sh", "-c", program)
    pids = [int(job.stdout.readline()) for _ in range(2)]
    launcher = psutil.Process(job.pid)
    for process in (launcher, *launcher.children()):
        process.suspend()
    try:
        with pytest.raises(psutil.TimeoutExpired):
            psutil.Process(pids[0]).wait(13)
        assert all(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE for pid in pids)
        for host in "ab":
            ip("head", f"link set to-{host} down")
        head.await_end_of(pids)
    finally:
        for process in launcher.children():
            process.kill()
        for host in "ab":
            ip("head", f"link set to-{host} up")


def test_remote_ranks_save_when_ssh_gets_the_schedulers_signals_too(head, ssh):  # noqa: F811
    app = head.ranks(SAVING, top="signal.signal(signal.SIGUSR1, lambda *_: None)")
    job = head.start("run", *ssh, "--host", "a,b", app)
    assert read(job.stdout, 2) == ["ready"] * 2
    for number in (signal.SIGUSR1, signal.SIGTERM):
        for process in reversed(processes(job)):
            process.send_signal(number)
    assert read(job.stdout, 2) == ["saving"] * 2
    (head.folder / "go").touch()
    assert head.finish(job).stdout == "saved\n" * 2
