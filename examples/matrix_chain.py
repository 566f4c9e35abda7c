"""Reduce with operations whose order matters: operands always combine in rank order.

Run it with `actormpi run -n 4 examples/matrix_chain.py`.
"""

import functools

import numpy as np
from numpy.typing import NDArray

import actormpi as mpi


def matrix(rank: int) -> NDArray[np.int64]:
    return np.array([[rank + 1, 1], [1, 0]])


async def main(comm: mpi.Comm) -> None:
    # These products are the convergents of the continued fraction 1 + 1/(2 + 1/(3 + ...)).
    so_far = await comm.scan(matrix(comm.rank), np.matmul)
    assert np.array_equal(so_far, functools.reduce(np.matmul, map(matrix, range(comm.rank + 1))))

    last = comm.size - 1
    product = await comm.reduce(matrix(comm.rank), np.matmul, root=last)
    path = await comm.reduce(str(comm.rank), lambda a, b: f"{a}-{b}", root=last)
    if product is not None:
        assert np.array_equal(product, so_far)
        assert path == "-".join(map(str, range(comm.size)))
        print(f"Multiplied in the order {path}: {product[0, 0]}/{product[1, 0]}")


if __name__ == "__main__":
    mpi.run(main)
