"""A seeded mpi4py program whose results MPI fixes. Rank 0 writes every rank's log as JSON."""

import json
import random
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI
from mpi4py.util import dtlib

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
right, left = (rank + 1) % size, (rank - 1) % size
log = []


def note(name, *values):
    log.append([name, *(v.tolist() if isinstance(v, np.ndarray) else v for v in values)])


def random_type(draw, depth):
    """Return a type of ints, none of which overlap."""
    if not depth:
        return MPI.INT
    old, count = random_type(draw, depth - 1), draw.randint(1, 3)
    lengths = [draw.randint(1, 3) for _ in range(count)]
    places = draw.sample(range(0, 12, 3), count)
    sizes = [draw.randint(2, 5), draw.randint(2, 5)]
    order = draw.choice([MPI.ORDER_C, MPI.ORDER_F])
    spread = [draw.choice([MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC]), MPI.DISTRIBUTE_CYCLIC]
    blocks = [MPI.DISTRIBUTE_DFLT_DARG, draw.randint(1, 2)]
    reach = old.true_lb + max(old.extent, old.true_extent)
    return draw.choice(
        [
            lambda: old.Create_contiguous(count),
            lambda: old.Create_vector(count, lengths[0], 3),
            lambda: old.Create_hvector(count, 1, old.extent + 8),
            lambda: old.Create_indexed(lengths, places),
            lambda: old.Create_indexed_block(lengths[0], places),
            lambda: old.Create_subarray(sizes, [sizes[0] - 1, 1], [1, 1], order),
            lambda: old.Create_darray(4, count, [5, sizes[1] + 2], spread, blocks, [2, 2], order),
            lambda: old.Create_resized(0, reach + 4),
            lambda: MPI.Datatype.Create_struct([1, 1], [0, reach + 4], [old, old]),
        ]
    )()


def datatypes(seed):
    kind = random_type(random.Random(seed), 1 + seed % 3).Commit()
    note(f"bounds {seed}", kind.size, kind.Get_extent(), kind.Get_true_extent(), kind.decode()[1])
    ints, room = kind.size // 4, (size * kind.extent + kind.true_ub) // 4
    data = np.arange(room, dtype="i") + 1000 * rank
    flat, spread, status = np.zeros(size * ints, "i"), np.zeros_like(data), MPI.Status()
    comm.Sendrecv([data, size, kind], right, recvbuf=flat, source=left)
    comm.Sendrecv(flat[:-1], right, recvbuf=[spread, size, kind], source=left, status=status)
    cut = status.Get_count(kind) == MPI.UNDEFINED
    note(f"messages {seed}", flat, spread, cut, status.Get_elements(kind))
    comm.Allgather(flat[:ints], [spread, 1, kind])
    comm.Alltoall([data, 1, kind], flat)
    note(f"collectives {seed}", spread, flat)
    offsets = [kind.extent * peer for peer in range(size)]
    general = [spread, [1] * size, offsets[::-1], [kind] * size]
    comm.Ialltoallw([data, ([1] * size, offsets), [kind] * size], general).Wait()
    comm.Bcast([data, 2, kind], root=seed % size)
    note(f"general {seed}", spread, data)
    kind.Free()


def vectors():
    counts = np.arange(size) + 1
    mine, everything = np.full(rank + 1, rank + 0.5), np.zeros(counts.sum() + size)
    displacements = np.cumsum(counts + 1) - counts
    comm.Gatherv(mine, [everything, counts, displacements, MPI.DOUBLE], root=size - 1)
    note("Gatherv", everything)
    comm.Scatterv([everything * 2, (counts, displacements)], mine, root=size - 1)
    everything[displacements[rank] :][: rank + 1] = mine
    comm.Allgatherv(MPI.IN_PLACE, [everything, (counts, displacements), MPI.DOUBLE])
    comm.Reduce_scatter(everything[: counts.sum()], mine, counts, MPI.SUM)
    note("Allgatherv", everything, mine)


def reductions():
    pairs = np.zeros(2, np.dtype([("value", "d"), ("index", "i")], align=True))
    pairs["value"], pairs["index"] = [rank % 2, -rank], rank
    comm.Allreduce(MPI.IN_PLACE, [pairs, MPI.DOUBLE_INT], MPI.MAXLOC)

    def multiply(a, b, datatype):
        a, b = (np.frombuffer(operand, "l").reshape(-1, 2, 2) for operand in (a, b))
        b[...] = a @ b

    matrix, product = np.array([[1, rank], [rank + 2, 1]]), np.zeros((2, 2), "l")
    square, op = MPI.LONG.Create_contiguous(4).Commit(), MPI.Op.Create(multiply, commute=False)
    comm.Scan([matrix, square], [product, square], op)
    note("buffers", pairs, product)
    note("objects", comm.allreduce([rank]), comm.allreduce((rank % 2, -rank), op=MPI.MIN))
    note("more", comm.exscan(str(rank)), comm.reduce((-rank, rank), MPI.MINLOC, root=size - 1))


def windows():
    win = MPI.Win.Allocate(64, 4, comm=comm)
    memory = np.frombuffer(win, "i")
    memory[:] = 0
    column, got = MPI.INT.Create_vector(3, 1, 4).Commit(), np.zeros(6, "i")
    win.Fence()
    win.Put(np.arange(3, dtype="i") + rank, right, [1, 1, column])
    win.Accumulate(np.array([rank + 1.0]), 0, 14, MPI.SUM)
    win.Fence()
    win.Get([got, 1, MPI.INT.Create_vector(3, 1, 2).Commit()], left, [1, 1, column])
    win.Fence()
    note("window", memory, got)
    win.Free()


def files(path):
    file = MPI.File.Open(comm, path, MPI.MODE_CREATE | MPI.MODE_RDWR | MPI.MODE_DELETE_ON_CLOSE)
    columns = MPI.SHORT.Create_subarray([50, 3 * size], [50, 3], [0, 3 * rank]).Commit()
    file.Set_view(2, MPI.SHORT, columns)
    file.Write_all(np.arange(300, dtype="h") + 1000 * rank)
    note("pointer", file.Get_position(), file.Get_byte_offset(4))
    file.Sync()
    file.Set_view()
    file.Write_ordered(bytes([rank + 1]) * 2)
    file.Sync()
    comm.Barrier()
    file.Sync()
    content, status = np.zeros(file.Get_size() + 5, "B"), MPI.Status()
    file.Read_at(0, content, status)
    note("file", content, status.Get_count(), file.Get_position_shared())
    file.Close()


def topologies():
    grid = comm.Create_cart([size], periods=[False])
    sides = np.full(2, -1)
    grid.Neighbor_alltoall(np.array([rank, rank + 10]), sides)
    note("grid", sides, grid.neighbor_allgather(rank), grid.Get_topo())
    half = comm.Split(rank % 2, -rank)
    evens = comm.Create_group(comm.group.Range_incl([(0, size - 1, 2)])) if rank % 2 == 0 else half
    note("parts", half.allgather(rank), evens.allgather(rank))
    record = dtlib.from_numpy_dtype(np.dtype("i2,3f8,u1", align=True))
    note("record", record.size, record.extent, str(dtlib.to_numpy_dtype(record)))


for number in range(60):
    datatypes(number)
for part in (vectors, reductions, windows, topologies):
    part()
files(sys.argv[1] + ".data")
logs = comm.gather(log)
if rank == 0:
    Path(sys.argv[1]).write_text(json.dumps(logs))
