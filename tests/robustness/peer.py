"""The part of actormpi's API that `programs` uses, done by mpi4py.

`mpiexec -n 4 python peer.py FIRST_SEED STOP_SEED FILE` writes every rank's logs as JSON.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from functools import partialmethod
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI
from programs import run_programs

MATRIX = MPI.INT64_T.Create_contiguous(4).Commit()


class Status(MPI.Status):
    nbytes = property(MPI.Status.Get_count)


class Request:
    """Holds its arrays until it is awaited. Without a `request`, an epoch's end completes it."""

    def __init__(self, request=None, result=None, status=None, arrays=None, persistent=False):
        self.request, self.result, self.status, self.arrays = request, result, status, arrays
        self.persistent = persistent

    def start(self):
        self.request.Start()
        return self

    def __await__(self):
        if self.request is not None:
            self.request.Wait(self.status)
        if self.persistent:
            self.request.Free()
        return self.result
        yield


class Comm:
    def __init__(self, comm):
        self.comm, self.rank, self.size = comm, comm.rank, comm.size

    def __getattr__(self, name):
        """The many kinds of send."""

        def send(data, dest, tag):
            request = getattr(self.comm, name.capitalize())(data, dest, tag)
            return Request(request, arrays=data, persistent=name.endswith("_init"))

        return send

    def _receive(self, name, source, *, tag, out, status=None):
        request = getattr(self.comm, name)(out, source, tag)
        return Request(request, out, status, persistent=name.endswith("_init"))

    recv = irecv = partialmethod(_receive, "Irecv")
    recv_init = partialmethod(_receive, "Recv_init")

    async def sendrecv(self, data, dest, *, source, out):
        self.comm.Sendrecv(data, dest, recvbuf=out, source=source)

    async def probe(self, source, *, tag):
        self.comm.Probe(source, tag, status := Status())
        return status

    async def mprobe(self, source, *, tag):
        message = self.comm.Mprobe(source, tag, status := Status())
        return SimpleNamespace(status=status, recv=lambda out: Request(message.Irecv(out)))

    async def barrier(self):
        self.comm.Barrier()

    async def bcast(self, data, root, *, out):
        self.comm.Bcast(out, root)
        return out

    def _reduce(self, name, data, op, *root, out=None):
        result = np.empty_like(data) if out is None else out
        buffers = [MPI.IN_PLACE if out is data else data, result]
        if data.ndim == 3:
            buffers = [[buffer, MATRIX] for buffer in buffers]
        elif op in (MPI.MINLOC, MPI.MAXLOC):
            buffers = [[buffer, MPI.TWOINT] for buffer in buffers]
        request = getattr(self.comm, name)(*buffers, op, *root)
        undefined = root[0] != self.rank if root else name == "Iexscan" and self.rank == 0
        return Request(request, None if undefined else result, arrays=buffers)

    reduce = ireduce = partialmethod(_reduce, "Ireduce")
    scan = iscan = partialmethod(_reduce, "Iscan")
    iallreduce = partialmethod(_reduce, "Iallreduce")
    iexscan = partialmethod(_reduce, "Iexscan")

    async def allreduce(self, data, op):
        if isinstance(data, tuple):
            return tuple((await self.iallreduce(np.stack(data, axis=1), op)).T)
        return await self.iallreduce(data, op)

    def ireduce_scatter(self, items, op):
        data, out = np.concatenate(items), np.empty_like(items[self.rank])
        counts = [len(item) for item in items]
        return Request(self.comm.Ireduce_scatter(data, out, counts, op), out, arrays=data)

    async def gather(self, data, root):
        return self.comm.gather(data, root)

    async def allgather(self, data):
        return self.comm.allgather(data)

    async def scatter(self, items, root):
        return self.comm.scatter(items, root)

    async def alltoall(self, items):
        return self.comm.alltoall(items)

    async def split(self, color, key):
        part = self.comm.Split(MPI.UNDEFINED if color is None else color, key)
        return Comm(part) if part else None

    async def cart(self, dims, periods):
        grid = Comm(self.comm.Create_cart(dims, periods, reorder=False))
        grid.coords, grid.shift = grid.comm.coords, grid.comm.Shift
        return grid

    async def free(self):
        self.comm.Free()

    async def win_create(self, array):
        return Window(MPI.Win.Create(array, array.itemsize, comm=self.comm), array)

    async def win_allocate(self, length, dtype):
        itemsize = np.dtype(dtype).itemsize
        window = MPI.Win.Allocate(length * itemsize, itemsize, comm=self.comm)
        return Window(window, np.frombuffer(window.tomemory(), dtype, length))


class Window:
    def __init__(self, window, local):
        self.window, self.local, self.held = window, local, []

    def put(self, data, target, offset):
        self.held.append(data)
        self.window.Put(data, target, offset)

    def get(self, target, offset, *, out):
        self.window.Get(out, target, offset)

    def accumulate(self, data, target, offset, op):
        self.held.append(data)
        self.window.Accumulate(data, target, offset, op)

    def _fetch(self, name, data, *rest):
        self.held.append(data)
        getattr(self.window, name)(data, old := np.empty_like(data), *rest)
        return Request(result=old)

    get_accumulate = partialmethod(_fetch, "Get_accumulate")
    fetch_and_op = partialmethod(_fetch, "Fetch_and_op")

    def compare_and_swap(self, value, compare, target, offset):
        self.held += [value, compare]
        self.window.Compare_and_swap(value, compare, old := np.empty_like(value), target, offset)
        return Request(result=old)

    async def fence(self):
        self.window.Fence()

    @asynccontextmanager
    async def lock(self, target, exclusive=True):
        self.window.Lock(target, MPI.LOCK_EXCLUSIVE if exclusive else MPI.LOCK_SHARED)
        yield
        self.window.Unlock(target)

    async def free(self):
        self.window.Free()


def multiply(left, right, datatype):
    left, right = (np.frombuffer(buffer, "i8").reshape(-1, 2, 2) for buffer in (left, right))
    right[:] = left @ right


class Library:
    Status = Status
    dims_create = staticmethod(MPI.Compute_dims)
    product = MPI.Op.Create(multiply, commute=False)

    def __getattr__(self, name):
        """The constants."""
        return getattr(MPI, name)

    def Op(self, function):
        return {np.matmul: self.product}[function]

    def attach_buffer(self, size):
        MPI.Attach_buffer(bytearray(size))

    async def detach_buffer(self):
        MPI.Detach_buffer()

    async def waitall(self, requests):
        return [await request for request in requests]


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]))
    logs = MPI.COMM_WORLD.gather(asyncio.run(run_programs(Library(), Comm(MPI.COMM_WORLD), seeds)))
    if logs:
        Path(sys.argv[3]).write_text(json.dumps(logs))
