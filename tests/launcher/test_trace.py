"""`--trace` and `actormpi info`."""

import io
import json
import signal
import time
from collections import defaultdict

import pytest

from actormpi.launcher.timeline import Timeline


def arrows(events):
    """Return each arrow's ends, by phase."""
    ends = defaultdict(dict)
    for event in events:
        if event["ph"] in "sf":
            assert event["ph"] not in ends[event["id"]]
            ends[event["id"]][event["ph"]] = event
    return list(ends.values())


@pytest.mark.parametrize("transport", ["shm", "zmq"])
def test_a_trace_has_a_track_for_each_rank_and_an_arrow_for_each_message(cli, transport):
    app = cli.ranks("""
        for size in [1] * 1500 + [1 << 20]:
            await comm.sendrecv(bytes(size), (comm.rank + 1) % comm.size)
    """)
    options = ["--ranks-per-process", 2, "--transport", transport, "--trace", "trace.json"]
    cli.lines("run", "-n", 3, *options, app)
    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    tracks = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    assert sorted(tracks.values()) == ["rank 0", "rank 1", "rank 2"]
    assert {tracks[event["pid"]] for event in events if event["ph"] == "b"} == set(tracks.values())
    drawn = arrows(events)
    assert len(drawn) == 3 * 1501
    assert all((ends["f"]["pid"] - ends["s"]["pid"]) % 3 == 1 for ends in drawn)


def test_arrows_pair_up_past_a_withdrawn_send_and_whichever_end_is_heard_first():
    file = io.StringIO()
    timeline = Timeline(file)
    kinds = ["send", "withdraw", "send", "receive", "receive", "send"]
    start = time.time_ns()
    timeline.add([[start + 1000 * at, kind, 0, 1, 0, 0, 8] for at, kind in enumerate(kinds)])
    timeline.finish()
    drawn = arrows(json.loads(file.getvalue())["traceEvents"])
    spans = [round(ends["f"]["ts"] - ends["s"]["ts"]) for ends in drawn if len(ends) == 2]
    assert spans == [1, -1]


def test_a_trace_file_that_cannot_be_written_is_refused_before_the_job_starts(cli):
    result = cli("run", "-n", 1, "--trace", "absent/trace.json", "touch", "started")
    assert result.returncode == 2
    assert "absent/trace.json" in result.stderr
    assert not (cli.folder / "started").exists()


def test_a_full_disk_names_the_trace_and_the_job_finishes(cli):
    app = cli.ranks("for _ in range(3000): await comm.sendrecv(1, 0)\nprint('done')")
    result = cli("run", "-n", 1, "--trace", "/dev/full", app)
    assert (result.returncode, result.stdout) == (2, "done\n")
    assert result.stderr.count("cannot write the trace /dev/full: No space left") == 1


def test_a_wait_in_progress_is_drawn_once_whether_or_not_it_ends():
    file = io.StringIO()
    timeline = Timeline(file)
    for at in (20, 30):
        timeline.add([[at, "waiting", rank, "recv", 11] for rank in range(2)])
    timeline.add([[40, "wait", 0, "recv", 10]])
    timeline.finish()
    events = json.loads(file.getvalue())["traceEvents"]
    assert [event["pid"] for event in events if event["ph"] == "b"] == [1, 2]


def test_info_tries_out_the_fast_paths(cli):
    rows = {line[:21].strip(): line[21:] for line in cli.lines("info")}
    assert rows["shared-memory rings"] == rows["encrypted TCP"] == "yes"
    assert rows["CMA (single copy)"].startswith(("yes", "no ("))


@pytest.mark.parametrize("top", ["", "signal.signal(signal.SIGINT, signal.SIG_IGN)"])
def test_a_trace_of_a_deadlock_shows_the_calls_that_hang_also_of_killed_ranks(cli, top):
    body = "asyncio.get_running_loop().call_later(1.5, print, 'hung')\n"
    app = cli.ranks(body + "await comm.recv(1 - comm.rank)", top=top)
    job = cli.start("run", "-n", 2, "--grace", 0.5, "--trace", "trace.json", app)
    assert job.stdout.readline() + job.stdout.readline() == "hung\n" * 2
    job.send_signal(signal.SIGINT)
    assert ("killed ranks 0, 1" in cli.finish(job).stderr) == bool(top)
    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    hung = [e["pid"] for e in events if e["ph"] == "b" and e["name"] == "recv"]
    assert sorted(hung) == [1, 2]
