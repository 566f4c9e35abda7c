"""The examples and `uneven.py`, as a practised mpi4py user would write them.

Buffers are typed, and allocated once. The examples' arithmetic is repeated here, because they
cannot be imported where actormpi is absent.
"""

import math
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks.uneven import Network, Strip, load


def heat(comm: Any, rows: int, columns: int, steps: int) -> float:
    above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL
    grid = np.zeros((len(range(comm.rank, rows, comm.size)) + 2, columns + 2))
    grid[0] = 100 * (comm.rank == 0)
    residual = np.zeros(1)
    for _ in range(steps):
        comm.Sendrecv(grid[1], above, 0, grid[-1], below)
        comm.Sendrecv(grid[-2], below, 0, grid[0], above)
        mean = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
        residual[0] = np.abs(mean - grid[1:-1, 1:-1]).max()
        grid[1:-1, 1:-1] = mean
        comm.Allreduce(MPI.IN_PLACE, residual, MPI.MAX)
        if residual[0] < 1e-6:
            break
    return float(residual[0])


def sample_sort(comm: Any, keys: Any, samples: int = 64) -> Any:
    keys = np.sort(keys)
    gathered = np.empty(samples * comm.size, keys.dtype)
    comm.Allgather(keys[np.arange(samples) * len(keys) // samples], gathered)
    cuts = np.searchsorted(keys, np.sort(gathered)[samples::samples])
    sent = np.diff(cuts, prepend=0, append=len(keys))
    comm.Alltoall(sent, received := np.empty_like(sent))
    mine = np.empty(received.sum(), keys.dtype)
    comm.Alltoallv([keys, sent], [mine, received])
    mine.sort()
    return mine


def sgd(comm: Any, width: int, steps: int, inputs: int = 64, rows: int = 32) -> dict[str, Any]:
    def batch(step: int) -> tuple[Any, Any]:
        x = np.random.default_rng([step, comm.rank]).normal(size=(rows, inputs))
        return x, np.tanh(x[:, 0] - x[:, 1])

    weights = np.random.default_rng(0).normal(size=(inputs, width)) / inputs**0.5
    model = {"weights": weights, "bias": np.zeros(width), "output": np.zeros(width)}
    x, y = batch(0)
    for step in range(steps):
        hidden = np.tanh(x @ model["weights"] + model["bias"])
        error = hidden @ model["output"] - y
        back = np.outer(error / rows, model["output"]) * (1 - hidden**2)
        slopes = {"weights": x.T @ back, "bias": back.sum(axis=0), "output": error @ hidden / rows}
        summing = [comm.Iallreduce(MPI.IN_PLACE, slope) for slope in slopes.values()]
        x, y = batch(step + 1)
        MPI.Request.Waitall(summing)
        for name, slope in slopes.items():
            model[name] -= 0.02 / comm.size * slope
    return model


def count_primes(start: int) -> int:
    numbers = range(max(start, 2), start + 250)
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


def farm(comm: Any, tasks: list[int]) -> int | None:
    if comm.rank:
        while (task := comm.recv(source=0)) is not None:
            comm.send(count_primes(task), 0)
        return None
    primes, count, status = 0, len(tasks), MPI.Status()
    for worker in (2 * list(range(1, comm.size)))[:count]:
        comm.send(tasks.pop(), worker)
    for _ in range(count):
        primes += comm.recv(status=status)
        if tasks:
            comm.send(tasks.pop(), status.source)
    for worker in range(1, comm.size):
        comm.send(None, worker)
    return primes


def stencil(comm: Any, strip: Strip, steps: int, polling: bool) -> None:
    """With `polling` it tests between planes, and lets its sends finish a step late."""
    below, above = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    earlier: list[Any] = []
    for step in range(steps):
        receives = [comm.Irecv(strip.old[0], below, 0), comm.Irecv(strip.old[-1], above, 1)]
        sends = [comm.Isend(strip.old[-2], above, 0), comm.Isend(strip.old[1], below, 1)]
        for plane in strip.interior(load(step, comm.rank, comm.size)):
            strip.relax(plane)
            if polling:
                MPI.Request.Testall(receives + sends)
        # The planes that the last step sent are about to be overwritten.
        MPI.Request.Waitall(receives + (earlier if polling else sends))
        earlier = sends
        strip.finish_step()
    MPI.Request.Waitall(earlier)


def layered_sgd(comm: Any, network: Network, steps: int, polling: bool) -> None:
    """With `polling` it tests after each layer: MPI moves a collective only inside a call."""
    for step in range(steps):
        sums = {}
        for layer in network.backward(step, comm.rank, comm.size):
            sums[layer] = comm.Iallreduce(MPI.IN_PLACE, network.slopes[layer])
            if polling:
                MPI.Request.Testall(list(sums.values()))
        for layer, request in sums.items():
            request.Wait()
            network.update(layer)
