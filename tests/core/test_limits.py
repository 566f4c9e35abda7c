"""Jobs under an ordinary account's resource limits, and on a kernel that is too old."""

import errno
import os
import resource
import subprocess
import sys
import textwrap
from resource import RLIMIT_AS, RLIMIT_FSIZE, RLIMIT_NOFILE

import pytest
from restricting import drop_capabilities, refuse_calls

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

MAP_ALL_PARTS = """
    win = await comm.win_allocate(1 << 29, "u1")
    parts = [win.shared_query(rank) for rank in range(comm.size)]
"""
WINDOW = """
    assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
    win = await comm.win_allocate(4, "i8")
    await win.fence()
    win.put(np.array([comm.rank]), (comm.rank + 1) % comm.size, 0)
    await win.fence()
    assert win.local[0] == (comm.rank - 1) % comm.size
    await win.free()
"""


@pytest.fixture
def start(tmp_path):
    def start(ranks, body, limits, prepare=lambda: None, prelude=""):
        def restrict():
            drop_capabilities()
            for kind, limit in limits.items():
                resource.setrlimit(kind, (limit, limit))
            prepare()

        (tmp_path / "app.py").write_text(
            "import resource, numpy as np, actormpi as mpi\n"
            + textwrap.dedent(prelude)
            + "\nasync def main(comm):\n"
            + textwrap.indent(textwrap.dedent(body), "    ")
            + "\n    if comm.rank == 0: print('done')\nmpi.run(main)\n"
        )
        return subprocess.Popen(
            [sys.executable, "-m", "actormpi", "run", "-n", str(ranks), tmp_path / "app.py"],
            preexec_fn=restrict,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def output(job, succeeds=True):
    with job:
        try:
            text, _ = job.communicate(timeout=100)
        finally:
            job.terminate()
    assert (job.returncode == 0) == succeeds, text[-3000:]
    return text


@pytest.mark.parametrize(
    ("ranks", "limits"),
    [
        (128, {RLIMIT_NOFILE: 1024}),
        (16, {RLIMIT_AS: 4_000_000 << 10}),
        (4, {RLIMIT_FSIZE: 256 << 10}),
    ],
    ids=["ulimit -n", "ulimit -v", "ulimit -f"],
)
def test_a_job_starts_and_makes_a_window(start, ranks, limits):
    assert output(start(ranks, WINDOW, limits)) == "done\n"


def test_a_message_arrives_from_memory_that_the_receiver_has_no_room_to_map(start):
    body = """
        if comm.rank == 0:
            data = mpi.alloc(1 << 30, "u1")[: 1 << 20]
            data[:] = 7
            await comm.ssend(data, 1)
        else:
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (512 << 20), resource.RLIM_INFINITY))
            assert (await comm.recv(0) == 7).all()
            from actormpi.transport.sharing import bytes_by_path
            assert bytes_by_path(comm._actor.node.routes)["mapped"] == 0
    """
    assert output(start(2, body, {})) == "done\n"


@pytest.mark.parametrize(
    ("ranks", "body", "limits", "words"),
    [
        (2, "pass", {RLIMIT_FSIZE: 100_000}, ["100000 bytes", "`ulimit -f`"]),
        (2, "mpi.alloc(1 << 20)", {RLIMIT_FSIZE: 1 << 22}, ["allocate 8388608", "`ulimit -f`"]),
        (1, "mpi.alloc(1 << 30, 'u1')", {RLIMIT_AS: 1 << 30}, ["allocate", "`ulimit -v`"]),
        (4, MAP_ALL_PARTS, {RLIMIT_AS: 1 << 31}, ["`ulimit -v`"]),
    ],
    ids=["rings", "alloc in a file", "alloc in address space", "window"],
)
def test_a_limit_that_is_too_low_is_named(start, ranks, body, limits, words):
    text = output(start(ranks, body, limits), succeeds=False)
    assert all(word in text for word in words), text[-3000:]


def test_too_few_open_files_for_the_links_are_named(start):
    prelude = """
        import os
        if os.environ["ACTORMPI_RANK"] == "5":
            limit = len(os.listdir("/proc/self/fd")) + 24
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    """
    text = output(start(16, "pass", {}, prelude=prelude), succeeds=False)
    assert "cannot link the 16 processes" in text and "`ulimit -n`" in text, text[-3000:]


@pytest.mark.parametrize("lasting", [False, True])
def test_descriptors_in_flight_elsewhere_are_waited_for_and_then_named(start, lasting):
    prelude = f"""
        import os, socket
        from actormpi.transport import shm_listener

        def pauses():
            ours, unread = socket.socketpair()
            socket.send_fds(ours, [b"!"], [0] * 250)
            yield 0
            if not {lasting}:
                unread.close()
                print("refused once")
            yield from [0.1] * (1 if {lasting} else 600)

        shm_listener.RETRY_PAUSES_S = pauses()
    """
    text = output(start(2, "pass", {RLIMIT_NOFILE: 200}, prelude=prelude), succeeds=not lasting)
    if lasting:
        assert "200 descriptors in flight" in text and "`ulimit -n`" in text
    else:
        assert sorted(text.splitlines()) == ["done", "refused once"]


@pytest.mark.parametrize("call", ["pidfd_open", "memfd_create"])
def test_a_kernel_that_is_too_old_is_named(start, call):
    text = output(start(2, "pass", {}, lambda: refuse_calls(errno.ENOSYS, call)), succeeds=False)
    assert "needs Linux 5.3" in text and os.uname().release in text and call in text
