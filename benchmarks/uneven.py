"""Two programs whose ranks take turns at being slow, and that overlap communication with work.

The arithmetic is in `Strip` and `Network`, which the mpi4py twins in `twins.py` share.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

SLOWNESS = 3  # A slow rank has so many times the work.


def load(step: int, rank: int, size: int) -> int:
    return SLOWNESS if step % size == rank else 1


class Strip:
    """A rank's planes of a periodic 3-D grid, with a halo plane at each end."""

    def __init__(self, rank: int, planes: int, side: int) -> None:
        self.old = np.random.default_rng(rank).random((planes + 2, side, side))
        self.new = self.old.copy()

    def relax(self, plane: int) -> None:
        old, new = self.old, self.new[plane, 1:-1, 1:-1]
        np.add(old[plane - 1, 1:-1, 1:-1], old[plane + 1, 1:-1, 1:-1], out=new)
        new += old[plane, :-2, 1:-1]
        new += old[plane, 2:, 1:-1]
        new += old[plane, 1:-1, :-2]
        new += old[plane, 1:-1, 2:]
        new /= 6

    def interior(self, repeats: int) -> list[int]:
        """Return the planes that need no halo, as often as this step's load says."""
        return list(range(2, len(self.old) - 2)) * repeats

    def finish_step(self) -> None:
        self.relax(1)
        self.relax(-2)
        self.old, self.new = self.new, self.old


def stencil(comm: Any, strip: Strip, steps: int) -> None:
    """Compute the interior during the halo exchange."""
    below, above = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    for step in range(steps):
        requests = [
            comm.irecv(below, tag=0, out=strip.old[0]),
            comm.irecv(above, tag=1, out=strip.old[-1]),
            comm.isend(strip.old[-2], above, 0),
            comm.isend(strip.old[1], below, 1),
        ]
        for plane in strip.interior(load(step, comm.rank, comm.size)):
            strip.relax(plane)
        for request in requests:
            request.wait()
        strip.finish_step()


def stencil_serially(size: int, planes: int, side: int, steps: int) -> list[Strip]:
    strips = [Strip(rank, planes, side) for rank in range(size)]
    for _ in range(steps):
        for rank, strip in enumerate(strips):
            strip.old[0], strip.old[-1] = strips[rank - 1].old[-2], strips[rank + 1 - size].old[1]
        for strip in strips:
            for plane in strip.interior(1):
                strip.relax(plane)
            strip.finish_step()
    return strips


class Network:
    """A multilayer perceptron that learns to return its input."""

    BATCH, RATE = 16, 1e-3

    def __init__(self, layers: int, width: int) -> None:
        shape = layers, width, width
        self.weights = np.random.default_rng(0).standard_normal(shape, np.float32) / width**0.5
        self.slopes = np.zeros_like(self.weights)

    def backward(self, step: int, rank: int, size: int) -> Iterator[int]:
        """Run this rank's batch, and yield each layer as soon as its slope is ready."""
        shape = self.BATCH * load(step, rank, size), self.weights.shape[1]
        inputs = [np.random.default_rng([step, rank]).standard_normal(shape, np.float32)]
        for weights in self.weights:
            inputs.append(np.tanh(inputs[-1] @ weights))
        error = (inputs[-1] - inputs[0]) * self.RATE
        for layer in reversed(range(len(self.weights))):
            error *= 1 - inputs[layer + 1] ** 2
            np.matmul(inputs[layer].T, error, out=self.slopes[layer])
            yield layer
            error = error @ self.weights[layer].T

    def update(self, layer: int) -> None:
        self.weights[layer] -= self.slopes[layer]


def layered_sgd(comm: Any, network: Network, steps: int) -> None:
    """Sum each layer's slopes during the next layer's computation."""
    for step in range(steps):
        sums = {
            layer: comm.iallreduce(network.slopes[layer], out=network.slopes[layer])
            for layer in network.backward(step, comm.rank, comm.size)
        }
        for layer, request in sums.items():
            request.wait()
            network.update(layer)


def sgd_serially(size: int, layers: int, width: int, steps: int, runs: int) -> Network:
    network = Network(layers, width)
    for step in list(range(steps)) * runs:
        total = np.zeros_like(network.slopes)
        for rank in range(size):
            for layer in network.backward(step, rank, size):
                total[layer] += network.slopes[layer]
        network.weights -= total
    return network
