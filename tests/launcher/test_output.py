"""Merging the output of processes."""

import asyncio
import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actormpi.launcher.output import Stream


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.text("ab\n", min_size=1, max_size=5))))
def test_each_source_keeps_its_lines_however_they_are_cut(pieces):
    merged = bytearray()
    stream = Stream(merged.extend)
    for source, text in pieces:
        stream.feed(source, text.encode(), b"%d:" % source)
    for source in range(3):
        stream.end(source, b"%d:" % source)
    for source in range(3):
        written = "".join(text for each, text in pieces if each == source)
        shown = [line[2:] for line in merged.decode().splitlines() if line[0] == str(source)]
        assert shown == written.splitlines()


async def test_a_terminal_shows_a_prompt_and_repeats_it_when_another_line_cuts_in():
    written = asyncio.Queue()
    stream = Stream(written.put_nowait, terminal=True)
    stream.feed(0, b"name? ")
    assert await written.get() == b"name? "
    stream.feed(1, b"news\n")
    stream.feed(0, b"done\n")
    assert written.get_nowait() + written.get_nowait() == b"\nnews\nname? done\n"


def test_lines_stay_whole_when_flushed_in_pieces_or_left_unfinished(cli):
    app = cli.script("""
        import os, sys, time
        rank = os.environ["ACTORMPI_RANK"]
        for piece in (rank, rank * 100_000, rank + "\\n", "last"):
            print(piece, end="", flush=True)
            time.sleep(0.05)
        sys.stderr.write("unfinished")
    """)
    lines = cli.lines("run", "-n", 3, app, stderr=subprocess.STDOUT)
    assert lines == [rank * 100_002 for rank in "012"] + ["last"] * 3 + ["unfinished"] * 3


def test_output_arrives_while_the_rank_runs_and_only_rank_0_gets_the_input(cli):
    app = cli.script("import sys; print('ready'); print(repr(sys.stdin.read()))")
    job = cli.start("run", "-n", 2, "--tag-output", app)
    assert {job.stdout.readline() for _ in range(3)} == {"[0] ready\n", "[1] ready\n", "[1] ''\n"}
    assert cli.finish(job, "text").stdout == "[0] 'text'\n"


def test_binary_output_passes_unchanged(cli):
    data = os.urandom(300_000) + bytes(20 << 20)
    assert cli("run", "-n", 2, "cat", input=data, text=False).stdout == data


def test_a_prompt_reaches_the_terminal_and_is_answered(cli):
    ours, theirs = pty.openpty()
    app = cli.script("print('hello', input('name? '))")
    job = cli.start("run", "-n", 1, app, stdin=theirs, stdout=theirs)
    os.close(theirs)
    seen = b""
    while b"name? " not in seen:
        seen += os.read(ours, 100)
    os.write(ours, b"Ada\n")
    while b"hello Ada" not in seen:
        seen += os.read(ours, 100)
    assert cli.finish(job).returncode == 0
    os.close(ours)


def test_a_reader_that_has_stopped_does_not_keep_the_job_from_ending(cli):
    interrupted = cli.start("run", "-n", 2, "yes")
    timed = cli.start("run", "-n", 2, "--timeout", 1, "yes")
    interrupted.stdout.readline()
    interrupted.terminate()
    assert (interrupted.wait(), timed.wait()) == (143, 124)


def test_the_job_ends_when_its_reader_does(cli):
    job = cli.start("run", "-n", 2, "yes")
    assert job.stdout.readline() == "y\n"
    job.stdout.close()
    assert job.wait() == 141


@pytest.mark.parametrize(("terminal", "cut"), [(False, b"\n"), (True, b"\r\x1b[K")])
async def test_bars_show_as_they_move_and_never_replay_their_history(terminal, cut):
    written = asyncio.Queue()
    stream = Stream(written.put_nowait, terminal)
    for turn in range(6):
        stream.feed(turn % 2, b"\r%d0%%" % turn, b"[%d] " % (turn % 2))
        assert await written.get() == cut * (turn > 0) + b"\r[%d] %d0%%" % (turn % 2, turn)
    stream.feed(0, b"\n", b"[0] ")
    assert written.get_nowait() == cut + b"\r[0] 40%\n"


def test_a_tqdm_bar_shows_through_a_pipe_while_it_runs(cli):
    app = cli.script("from tqdm import tqdm\nfor _ in tqdm(range(1)): input()")
    job = cli.start("run", "-n", 1, app, text=False)
    assert b"0/1" in job.stderr.read1()
    assert b"1/1" in cli.finish(job, b"\n").stderr


@pytest.mark.parametrize("command", [[], [sys.executable]])
def test_signals_do_not_cut_a_large_print_short(cli, command):
    app = cli.ranks("""
        signal.signal(signal.SIGALRM, lambda *_: open("ticks", "a").close())
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        print("x" * 5_000_000 + "\\n" * 2_000_000, end="")
        signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    assert len(cli("run", "-n", 1, *command, app).stdout) == 7_000_000
    assert (cli.folder / "ticks").exists()


def test_a_signal_after_the_ranks_have_finished_loses_no_output(cli):
    job = cli.start("run", "-n", 1, "sh", "-c", "echo $$ >&2; yes | head -c 200000")
    pid = int(job.stderr.readline())
    while psutil.pid_exists(pid):
        time.sleep(0.01)
    assert job.poll() is None
    job.send_signal(signal.SIGUSR1)
    result = cli.finish(job)
    assert (len(result.stdout), result.stderr, result.returncode) == (200_000, "", 0)


def test_a_debugger_works_on_the_rank_that_gets_the_input(cli):
    app = cli.ranks("if comm.rank == 2: breakpoint()\nawait comm.barrier()")
    options = ["-n", 3, "--ranks-per-process", 2, "--stdin", 2]
    assert "(Pdb) 42" in cli.lines("run", *options, app, input="p 21 * comm.rank\nc\n")
    assert cli.lines("run", "-n", 1, "--stdin", "None", "cat", input="unread") == []
