"""The values that benchmarks move, and the means to check them. Every side imports this."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

LEAVES = 8
HUGE_PAGE = 2 << 20


@dataclass
class Record:
    """A user's own class, which only pickle can carry."""

    name: str
    values: list[float]


def make(kind: str, nbytes: int, seed: int) -> Any:
    """Return about `nbytes` of whole numbers, so that sums are exact in any order."""
    count = nbytes // 8
    match kind:
        case "array" | "alloc":
            return np.arange(seed + 1, seed + 1 + count, dtype=np.float64)
        case "huge-pages":  # numpy asks for them from 4 MiB on.
            room = np.empty(count + 2 * HUGE_PAGE // 8)
            array = room[-room.ctypes.data % HUGE_PAGE // 8 :][:count]
            array[:] = make("array", nbytes, seed)
            return array
        case "strided":
            return np.repeat(make("array", nbytes, seed), 2)[::2]
        case "nested":
            return {f"w{k}": make("array", nbytes // LEAVES, seed + k) for k in range(LEAVES)}
        case "number" | "count":
            return seed + 1.0
        case "dict":
            return {"step": seed, "loss": 0.25, "name": "worker"}
        case "list":
            return list(range(seed, seed + count))
        case "bytes":
            return bytes([seed + 1]) * nbytes
        case "object":
            return Record("worker", [float(seed)] * count)
    raise ValueError(f"unknown kind of data {kind!r}")


def total(values: Iterable[Any]) -> Any:
    """Add values, and dicts of them leaf by leaf."""
    first, *rest = values
    if isinstance(first, dict):
        return {key: sum((value[key] for value in rest), first[key]) for key in first}
    return sum(rest, first)


def same(got: Any, wanted: Any) -> bool:
    if isinstance(wanted, np.ndarray):
        return np.array_equal(got, wanted)
    if isinstance(wanted, dict):
        return got.keys() == wanted.keys() and all(same(got[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list) and not isinstance(wanted[0], int):
        return len(got) == len(wanted) and all(map(same, got, wanted))
    return bool(got == wanted)


def wipe(value: Any) -> None:
    """Zero a receive buffer, so that an earlier result cannot pass the check."""
    if isinstance(value, np.ndarray):
        value.fill(0)
    elif isinstance(value, dict):
        for leaf in value.values():
            wipe(leaf)


def draw_stalls(rank: int, steps: int) -> list[float]:
    """Return the seconds for which a rank stalls at each step: up to 10 ms, one time in five."""
    draws = np.random.default_rng(rank).random((steps, 2)).tolist()
    return [0.01 * length * (chance < 0.2) for chance, length in draws]


def compute(seconds: float, in_numpy: bool) -> None:
    """Keep a core busy: in numpy, which lets go of the GIL, or in Python, which holds it."""
    work, end = np.ones(1 << 16), time.perf_counter() + seconds
    while time.perf_counter() < end:
        if in_numpy:
            np.sin(work)
        else:
            sum(k * k for k in range(1000))


def peak_memory(reset: bool = False) -> int:
    """Return this process's highest resident size in bytes since the last reset."""
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
