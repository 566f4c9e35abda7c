"""Solve a distributed linear system with scipy's `cg`, through blocking calls and no event loop.

The matrix is a plate's heat equation, and each rank holds only its own rows of it. scipy takes its
dot products over whole vectors, so every rank runs the same solver on a copy of those, and the
ranks share the work of each product with the matrix.
Run it with `actormpi run -n 4 examples/conjugate_gradient.py`; it needs scipy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

import actormpi as mpi

Vector = NDArray[np.float64]
SIDE = 60


def laplacian_rows(lines: slice) -> Any:
    """Return the matrix's rows for these lines of the plate."""
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (SIDE, SIDE), format="csr")
    identity = sparse.identity(SIDE, format="csr")
    return (sparse.kron(line[lines], identity) + sparse.kron(identity[lines], line)).tocsr()


def solve(comm: mpi.Comm, heat: Vector) -> Vector:
    first, stop = (SIDE * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    mine = laplacian_rows(slice(first, stop))

    def product(vector: Vector) -> Vector:
        return np.concatenate(comm.allgather(mine @ vector).wait())

    solution: Vector
    solution, status = cg(LinearOperator((SIDE**2, SIDE**2), product, dtype=float), heat, rtol=1e-9)
    assert status == 0, "the solver has not converged"
    return solution


if __name__ == "__main__":
    with mpi.Session() as session:
        world, heat = session.world, np.ones(SIDE**2)
        temperature = solve(world, heat)
        if world.rank == 0:
            assert np.allclose(laplacian_rows(slice(None)) @ temperature, heat)
            print(f"{world.size} ranks solved for {SIDE**2} unknowns: peak {temperature.max():.1f}")
