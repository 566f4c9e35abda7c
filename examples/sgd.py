"""Train a two-layer network on data that is spread over the ranks.

Each step's dict of gradients is summed in one call, while the next batch is prepared.
Run it with `actormpi run -n 4 examples/sgd.py`.
"""

import numpy as np
from numpy.typing import NDArray

import actormpi as mpi

Array = NDArray[np.float64]
INPUTS, BATCH, RATE = 64, 32, 0.02


def batch(step: int, rank: int) -> tuple[Array, Array]:
    x = np.random.default_rng([step, rank]).normal(size=(BATCH, INPUTS))
    return x, np.tanh(x[:, 0] - x[:, 1])


def initial(hidden: int) -> dict[str, Array]:
    weights = np.random.default_rng(0).normal(size=(INPUTS, hidden)) / INPUTS**0.5
    return {"weights": weights, "bias": np.zeros(hidden), "output": np.zeros(hidden)}


def loss(model: dict[str, Array], x: Array, y: Array) -> float:
    error = np.tanh(x @ model["weights"] + model["bias"]) @ model["output"] - y
    return float(np.mean(error**2)) / 2


def gradients(model: dict[str, Array], x: Array, y: Array) -> dict[str, Array]:
    hidden = np.tanh(x @ model["weights"] + model["bias"])
    error = hidden @ model["output"] - y
    back = np.outer(error / BATCH, model["output"]) * (1 - hidden**2)
    return {"weights": x.T @ back, "bias": back.sum(axis=0), "output": error @ hidden / BATCH}


async def train(comm: mpi.Comm, hidden: int, steps: int) -> dict[str, Array]:
    model = initial(hidden)
    x, y = batch(0, comm.rank)
    for step in range(steps):
        slopes = gradients(model, x, y)
        summing = comm.iallreduce(slopes, out=slopes)
        x, y = batch(step + 1, comm.rank)
        for name, slope in (await summing).items():
            model[name] -= RATE / comm.size * slope
    return model


async def main(comm: mpi.Comm, hidden: int = 128, steps: int = 300) -> None:
    model = await train(comm, hidden, steps)
    first = await comm.bcast(model if comm.rank == 0 else None)
    assert all(np.array_equal(model[name], first[name]) for name in model)
    if comm.rank == 0:
        unseen = batch(steps + 1, 0)
        before, after = loss(initial(hidden), *unseen), loss(model, *unseen)
        assert after < before / 2
        print(f"The loss fell from {before:.3f} to {after:.3f}; all {comm.size} models agree")


if __name__ == "__main__":
    mpi.run(main)
