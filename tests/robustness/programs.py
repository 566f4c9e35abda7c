"""Seeded random programs, all of whose results MPI fixes.

A program is written against actormpi's API. `lib` is actormpi, or `peer`, which offers the same
names over mpi4py. Every rank draws the same choices from `plan`; only the data is its own.
"""

import hashlib
import random

import numpy as np

INTEGERS = ("i4", "i8", "u4", "u8")
REALS = (*INTEGERS, "f4", "f8")
OPERATIONS = {
    "SUM": (*REALS, "i2", "c16"),
    "PROD": (*REALS, "c8"),
    "MIN": (*REALS, "i1"),
    "MAX": (*REALS, "u1"),
    **dict.fromkeys(("LAND", "LOR", "LXOR"), (*INTEGERS, "?")),
    **dict.fromkeys(("BAND", "BOR", "BXOR"), (*INTEGERS, "u1")),
}
COUNTS = (0, 1, 1, 2, 7, 100, 2049, 9000, 70_001)
STEPS, BUFFER_BYTES = 12, 64 << 20


def digest(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape} {hashlib.sha1(value.tobytes()).hexdigest()[:12]}"
    return [digest(item) for item in value] if isinstance(value, list | tuple) else value


class Program:
    def __init__(self, lib, comm, seed, log):
        self.lib, self.comm, self.log = lib, comm, log
        self.rank, self.size = comm.rank, comm.size
        self.plan = random.Random(seed)
        self.own = np.random.default_rng([seed, comm.rank])

    def data(self, shape, dtype):
        """Small whole numbers, so that no order of operations can round or overflow."""
        return self.own.integers(0, 4, shape).astype(dtype)

    def note(self, label, *values):
        self.log.append([label, *digest(values)])

    def operation(self):
        name = self.plan.choice(list(OPERATIONS))
        return name, getattr(self.lib, name), self.plan.choice(OPERATIONS[name])

    async def run(self, steps, nested=False):
        kinds = [self.traffic, self.traffic, self.reductions, self.exchanges, self.ordered]
        if not nested:
            kinds += [self.split, self.grid, self.fenced, self.locked]
        for _ in range(steps):
            await self.plan.choice(kinds)()

    def patterns(self, messages):
        """Return receives that take all of `messages`, each of them a determined one."""
        left, patterns = list(messages), []
        while left:
            source, _, tag, _ = self.plan.choice(left)
            if self.plan.random() < 0.3:
                tag = None
            taken = next(m for m in left if m[0] == source and tag in (None, m[2]))
            if tag is not None and {m[0] for m in messages if m[2] == tag} == {source}:
                source = self.plan.choice([source, None])
            left.remove(taken)
            patterns.append((source, tag, taken[3] + self.plan.choice((0, 0, 5))))
        return patterns

    async def traffic(self):
        plan, comm, lib, size = self.plan, self.comm, self.lib, self.size
        dtype, posted_first = plan.choice(OPERATIONS["SUM"]), plan.random() < 0.5
        messages = [
            (plan.randrange(size), plan.randrange(size), plan.randrange(6), plan.choice(COUNTS))
            for _ in range(plan.choice((3, 12, 40)))
        ]
        modes = ["isend", "issend", "ibsend", "bsend", "send_init", "ssend_init", "bsend_init"]
        modes += ["send", "ssend", "rsend", "irsend"] * posted_first
        ways = ["irecv", "recv_init"] + ["recv", "probe", "mprobe"] * (not posted_first)
        sends = [(plan.choice(modes), message) for message in messages]
        patterns = [self.patterns([m for m in messages if m[1] == r]) for r in range(size)]
        receives = [[(plan.choice(ways), *pattern) for pattern in some] for some in patterns]
        pending, arrived = [], []

        async def send_all():
            for mode, (source, dest, tag, count) in sends:
                if source == self.rank:
                    call = getattr(comm, mode)(self.data(count, dtype), dest, tag)
                    await self.settle(mode, call, pending)

        async def receive_all():
            for way, source, tag, room in receives[self.rank]:
                source = lib.ANY_SOURCE if source is None else source
                tag = lib.ANY_TAG if tag is None else tag
                out, status = np.full(room, 9, dtype), lib.Status()
                if way == "mprobe":
                    message = await comm.mprobe(source, tag=tag)
                    status = message.status
                    await message.recv(out=out)
                elif way == "probe":
                    status = await comm.probe(source, tag=tag)
                    await comm.recv(status.source, tag=status.tag, out=out)
                else:
                    call = getattr(comm, way)(source, tag=tag, out=out, status=status)
                    await self.settle(way, call, pending)
                arrived.append((way, status, out))

        if posted_first:
            await receive_all()
            await comm.barrier()
        await send_all()
        if not posted_first:
            await receive_all()
        await lib.waitall(pending)
        for way, status, out in arrived:
            self.note(way, status.source, status.tag, status.nbytes, out)
        await comm.barrier()

    @staticmethod
    async def settle(name, call, pending):
        if name.endswith("_init"):
            pending.append(call.start())
        elif name.startswith("i"):
            pending.append(call)
        else:
            await call

    async def reductions(self):
        """Several at once, awaited in another order."""
        plan, comm, started = self.plan, self.comm, []
        for _ in range(plan.randint(1, 5)):
            kind = plan.choice(["reduce", "allreduce", "scan", "exscan", "reduce_scatter"])
            name, op, dtype = self.operation()
            if self.size == 1 or kind.endswith("scan"):  # Is a lone logical operand normalised?
                dtype = "?" if name.startswith("L") else dtype
            data, root = self.data(plan.choice(COUNTS), dtype), plan.randrange(self.size)
            if kind == "reduce_scatter":
                cuts = sorted(plan.randint(0, len(data)) for _ in range(self.size - 1))
                request = comm.ireduce_scatter(np.split(data, cuts), op)
            elif kind == "reduce":
                request = comm.ireduce(data, op, root)
            else:
                in_place = kind == "allreduce" and plan.random() < 0.5
                request = getattr(comm, f"i{kind}")(data, op, out=data if in_place else None)
            started.append((f"{kind} {name}", request))
        for at in self.own.permutation(len(started)):
            self.note(started[at][0], await started[at][1])

    async def exchanges(self):
        plan, comm, size = self.plan, self.comm, self.size
        dtype, root = plan.choice(REALS), plan.randrange(size)
        counts = [[plan.choice(COUNTS) for _ in range(size)] for _ in range(size)]
        items = [self.data(count, dtype) for count in counts[self.rank]]
        kind = plan.choice(["bcast", "gather", "allgather", "scatter", "alltoall"])
        if kind == "bcast":
            data = self.data(counts[0][0], dtype)
            self.note(kind, await comm.bcast(data, root, out=data))
        else:
            arguments = [items if kind in ("scatter", "alltoall") else items[0]]
            arguments += [root] * (kind in ("gather", "scatter"))
            self.note(kind, await getattr(comm, kind)(*arguments))

    async def ordered(self):
        """Products of matrices show the order of the operands, and ties that of the indices."""
        comm, root, op = self.comm, self.plan.randrange(self.size), self.lib.Op(np.matmul)
        matrices = self.data((self.plan.choice((1, 3000)), 2, 2), "i8")
        self.note("matmul", await comm.reduce(matrices, op, root))
        self.note("matmul", await comm.allreduce(matrices, op), await comm.scan(matrices, op))
        pairs = self.data(50, "i4"), self.data(50, "i4")
        for op in (self.lib.MINLOC, self.lib.MAXLOC):
            self.note("location", await comm.allreduce(pairs, op))

    async def split(self):
        seed, color, key = self.plan.getrandbits(30), *self.own.integers(0, 3, 2).tolist()
        part = await self.comm.split(None if color == 2 and key == 2 else color % 2, key)
        self.note("split", part and [part.rank, part.size])
        if part is not None:
            await Program(self.lib, part, seed, self.log).run(3, nested=True)
            await part.free()

    async def grid(self):
        dims = list(self.lib.dims_create(self.size, self.plan.randint(1, 3)))
        grid = await self.comm.cart(dims, [self.plan.random() < 0.5 for _ in dims])
        axis, by = self.plan.randrange(len(dims)), self.plan.randint(-3, 3)
        source, dest = grid.shift(axis, by)
        out = np.full(5, 9, "i8")
        await grid.sendrecv(self.data(5, "i8"), dest, source=source, out=out)
        self.note("grid", dims, list(grid.coords), max(source, -1), max(dest, -1), out)
        await grid.free()

    async def window(self, dtype, length):
        if self.plan.random() < 0.5:
            window = await self.comm.win_allocate(length, dtype)
        else:
            window = await self.comm.win_create(np.empty(length, dtype))
        window.local[:] = self.data(length, dtype)
        return window

    async def fenced(self):
        """Each origin puts into a stripe of its own; then all accumulate anywhere, and get."""
        (name, op, dtype), stripe = self.operation(), self.plan.choice(COUNTS[1:])
        window = await self.window(dtype, stripe * self.size)
        await window.fence()
        for target in self.own.permutation(self.size).tolist():
            window.put(self.data(self.own.integers(stripe + 1), dtype), target, self.rank * stripe)
        await window.fence()
        for _ in range(2):
            target, offset = self.own.integers(0, [self.size, stripe]).tolist()
            window.accumulate(self.data(stripe * self.size - offset, dtype), target, offset, op)
        await window.fence()
        fetched = np.empty(stripe, dtype)
        window.get(
            int(self.own.integers(self.size)), int(self.own.integers(self.size)), out=fetched
        )
        await window.fence()
        self.note(f"fenced {name}", fetched, window.local)
        await window.free()

    async def locked(self):
        """The atomic calls of one origin on one stripe take effect in order."""
        lib, own, dtype = self.lib, self.own, self.plan.choice(INTEGERS)
        window, fetches = await self.window(dtype, 4 * self.size), []
        await window.fence()
        await self.comm.barrier()
        for target in own.permutation(self.size).tolist():
            async with window.lock(target, exclusive=bool(own.integers(2))):
                for kind in own.integers(0, 4, 8):
                    op = (lib.SUM, lib.MAX, lib.BXOR, lib.REPLACE, lib.NO_OP)[own.integers(5)]
                    one, two = self.data(1, dtype), self.data(2, dtype)
                    offset = 4 * self.rank + int(own.integers(3))
                    if kind == 0:
                        window.accumulate(two, target, offset, lib.SUM if op is lib.NO_OP else op)
                    elif kind == 1:
                        fetches.append(window.get_accumulate(two, target, offset, op))
                    elif kind == 2:
                        fetches.append(window.fetch_and_op(one, target, offset, op))
                    else:
                        fetches.append(window.compare_and_swap(two[:1], one, target, offset))
        await self.comm.barrier()
        async with window.lock(self.rank):
            self.note("locked", [await fetch for fetch in fetches], window.local)
        await window.free()


async def run_programs(lib, comm, seeds, steps=STEPS):
    """Return a log of results for each seed."""
    logs = []
    lib.attach_buffer(BUFFER_BYTES)
    for seed in seeds:
        logs.append([])
        await Program(lib, comm, seed, logs[-1]).run(steps)
    await lib.detach_buffer()
    return logs
