"""Put the answers of a job's processes into words. No I/O happens here, but for source lines."""

import linecache
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from actormpi.base.errors import name_ranks
from actormpi.runtime.inspect_socket import Answer
from actormpi.runtime.supervision import is_users_code

_MAX_CYCLES = 5
_MAX_FRAMES = 12
_PATHS = {"ring": "by ring", "cma": "by CMA", "mapped": "mapped"}
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def report(answers: list[tuple[str | None, Answer]], notes: list[str]) -> str:
    """Return the report on processes, each with its host. `notes` cover those not reached."""
    lines: list[str] = []
    states = []
    for host, answer in sorted(answers, key=lambda pair: pair[1].first or 0):
        where = f"(pid {answer.pid} on {host})" if host else f"(pid {answer.pid})"
        if answer.ranks is None:
            lines += _silent(answer, where)
        for state in answer.ranks or ():
            lines += _answered(state, where)
            states.append(state)
    lines += notes
    for cycle in cycles(states):
        lines.append("cycle of waits: " + " -> ".join(f"rank {rank}" for rank in cycle))
    return "\n".join(lines)


def _answered(state: dict[str, Any], where: str) -> Iterator[str]:
    doing = "waits" if state["waits"] else "is running, and waits for no rank"
    yield f"rank {state['rank']} {where} {'has finished' if state['finished'] else doing}"
    for wait in state["waits"]:
        needs = f", needs {name_ranks(wait['needs'])}" if wait["needs"] else ""
        yield f"  in {wait['what']} for {wait['seconds']:.1f} s{needs}"
        yield from _stack(wait["stack"])
    if more := state["wait_count"] - len(state["waits"]):
        yield f"  and in {more} more calls"
    for title, frames in state["elsewhere"]:
        yield f"  {title}"
        yield from _stack(frames)
    for message in state["unmatched"]:
        yield f"  unmatched: {message}"
    if more := state["unmatched_count"] - len(state["unmatched"]):
        yield f"  and {more} more unmatched messages"
    if state["budget"]:
        yield f"  {state['budget']}"
    if any((moved := state.get("moved", {})).values()):
        paths = (f"{nbytes / 2**20:.1f} MiB {_PATHS[path]}" for path, nbytes in moved.items())
        yield f"  large messages that its process has moved on this host: {', '.join(paths)}"


def _silent(answer: Answer, where: str) -> Iterator[str]:
    first = answer.first
    who = "a process" if first is None else name_ranks(range(first, first + answer.count))
    if not answer.stacks:
        yield f"{who} {where}: no answer; the process is stopped or ending"
        return
    yield f"{who} {where}: computing or blocked, outside the event loop"
    threads = [
        [(file, int(line), name) for file, line, name in reversed(_FRAME.findall(thread))]
        for thread in answer.stacks.split("\n\n")
    ]
    # The main thread is written last.
    for index, frames in enumerate(reversed(threads)):
        if any(is_users_code(file) for file, _, _ in frames):
            if index:
                yield "  another thread is"
            yield from _stack(frames)


def _stack(frames: list[tuple[str, int, str]]) -> Iterator[str]:
    """Show the user's frames, outermost first."""
    for file, line, name in [frame for frame in frames if is_users_code(frame[0])][-_MAX_FRAMES:]:
        source = linecache.getline(file, line).strip()
        yield f"    at {file}:{line} in {name}" + (f": {source}" if source else "")


def cycles(states: list[dict[str, Any]]) -> list[list[int]]:
    """Return cycles of ranks that each wait for the next.

    A wait for several ranks counts only if none of them is running, since any might end it.
    """
    stuck = {state["rank"] for state in states if state["waits"] or state["finished"]}
    needs = {
        state["rank"]: {
            needed
            for wait in state["waits"]
            if stuck.issuperset(wait["needs"])
            for needed in wait["needs"]
            if needed != state["rank"] or len(wait["needs"]) == 1
        }
        for state in states
    }
    found: list[list[int]] = []
    while len(found) < _MAX_CYCLES:
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            found.append(error.args[1][::-1])
            needs |= {rank: set() for rank in found[-1]}
        else:
            break
    return found
