"""Ctrl-C and SIGTERM reach a thread that is blocked in `wait()`, and never the library's inside."""

import signal
import subprocess
import sys

import pytest

FRAMES = {
    "run": "async def main(comm): body(comm)\nmpi.run(main)",
    "session": "with mpi.Session() as session: body(session.world)",
}
INPROCESS = """async def main(comm): body(comm)
import asyncio
asyncio.new_event_loop().run_until_complete(mpi.run_inprocess(main, 1))"""
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("frame", FRAMES)
def test_a_blocked_thread_takes_a_signal_as_other_python_code_does(cli, frame, number):
    app = cli.script(f"""import actormpi as mpi, threading, time
def body(comm):
    try:
        # A second thread might yet send, so the wait is no deadlock.
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        threading.Timer(0.1, print, ["ready"], dict(flush=True)).start()
        comm.recv(0).wait()
    finally:
        print("cleaned")
{FRAMES[frame]}""")
    process = cli.adopt(subprocess.Popen([sys.executable, cli.folder / app], **PIPES))
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    result = cli.finish(process)
    expected = {("run", signal.SIGTERM): ("cleaned\n", 143), ("session", signal.SIGTERM): ("", -15)}
    assert (result.stdout, result.returncode) == expected.get((frame, number), ("cleaned\n", -2))


@pytest.mark.parametrize("frame", [*FRAMES.values(), INPROCESS], ids=[*FRAMES, "inprocess"])
def test_ctrl_c_waits_until_the_library_is_left(cli, frame):
    app = cli.script(f"""import actormpi as mpi, signal, time
from actormpi.runtime.joining import calling_rank
def body(comm):
    try:
        with calling_rank().actor.engine.lock:
            signal.raise_signal(signal.SIGINT)
            comm.isend(0, 0)
            print("sent")
        time.sleep(600)
    except KeyboardInterrupt:
        print("interrupted, and received", comm.recv(0).wait())
{frame}""")
    result = cli.finish(cli.adopt(subprocess.Popen([sys.executable, cli.folder / app], **PIPES)))
    assert result.stdout == "sent\ninterrupted, and received 0\n", result.stderr


def test_an_interrupt_before_an_await_does_not_warn(cli):
    app = cli.script("""import actormpi as mpi
async def main(comm):
    call = comm.recv(0)
    print("ready", flush=True)
    while True:
        pass
    await call
mpi.run(main)""")
    process = cli.adopt(subprocess.Popen([sys.executable, cli.folder / app], **PIPES))
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    result = cli.finish(process)
    assert (result.returncode, result.stderr) == (143, "")
