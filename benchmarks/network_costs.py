"""Count what collectives send on a cluster too large to run here, from the library's own plans.

`python -m benchmarks.network_costs` prints the table of docs/network-collectives.md.
"""

from collections import Counter
from collections.abc import Iterator

from actormpi.services.collectives.host_grid import HostGrid, share
from actormpi.services.collectives.layout import Layout, doubling
from benchmarks.rows import KIB, MIB

HOSTS, RANKS_PER_HOST = 64, 32
SIZE = HOSTS * RANKS_PER_HOST
ITEM_BYTES = 8
HOST_OF = [rank // RANKS_PER_HOST for rank in range(SIZE)]
LAYOUT, GRID = Layout(HOST_OF, range(SIZE), ()), HostGrid(HOST_OF, range(SIZE))

Messages = Iterator[tuple[int, int, int]]  # Source, destination, and bytes of the user's data.


def bcast(nbytes: int) -> Messages:
    for rank in range(SIZE):
        yield from ((rank, child, nbytes) for child in LAYOUT.links(rank, 0, "auto")[1])


def allreduce_by_leaders(nbytes: int) -> Messages:
    top, leaders = LAYOUT.leaders()
    for rank in range(SIZE):
        parent, children = LAYOUT.links(rank, 0, "auto", top)
        partners: list[int] = []
        if parent < 0:
            parent, paired, partners = doubling(leaders, rank, False)
            children += paired
        yield from ((rank, dest, nbytes) for dest in (parent, *partners, *children) if dest >= 0)


def allreduce(nbytes: int, grid: HostGrid = GRID) -> Messages:
    stripes, segments = grid.cut(nbytes, None)
    for rank in range(len(grid.host_of)):
        for segment in range(segments):
            start, stop = share(0, nbytes // ITEM_BYTES, segment, segments)
            for level in grid.levels(rank, stop - start, stripes):
                for piece in level:
                    size = (piece.stop - piece.start) * ITEM_BYTES
                    yield from ((rank, dest, size) for dest in piece.others or [piece.owner])


def alltoall_directly(nbytes: int) -> Messages:
    return ((rank, dest, nbytes) for rank in range(SIZE) for dest in range(SIZE) if dest != rank)


def alltoall(nbytes: int) -> Messages:
    for home, ranks in enumerate(GRID.ranks):
        for gateway in GRID.workers[home]:
            hosts = GRID.served_by(gateway)
            each = nbytes * sum(len(GRID.ranks[host]) for host in hosts)
            for rank in ranks:
                yield from ((rank, gateway, each), (gateway, rank, each))
            for host in hosts:
                yield gateway, GRID.worker(host, home), nbytes * len(ranks) * len(GRID.ranks[host])


def _amount(nbytes: int) -> str:
    unit, name = (MIB, "MiB") if nbytes >= MIB else (KIB, "KiB") if nbytes >= KIB else (1, "B")
    return f"{round(nbytes / unit, 1):g} {name}"


def _row(name: str, messages: Messages) -> str:
    sent, rank_bytes, host_bytes = Counter[int](), Counter[int](), Counter[int]()
    crossings = 0
    for source, dest, nbytes in messages:
        if source != dest:
            sent[source] += 1
            rank_bytes[source] += nbytes
        if HOST_OF[source] != HOST_OF[dest]:
            crossings += 1
            host_bytes[HOST_OF[source]] += nbytes
    host, rank = (_amount(max(counter.values())) for counter in (host_bytes, rank_bytes))
    return f"| {name} | {crossings:,} | {host} | {max(sent.values()):,} | {rank} |"


def table() -> str:
    rows = [
        "| Call | Messages between hosts | Out of the busiest host | Most messages of a rank "
        "| Most bytes of a rank |",
        "|---|--:|--:|--:|--:|",
        _row("`bcast`, 256 KiB", bcast(256 * KIB)),
        _row("`allreduce`, 8 B", allreduce_by_leaders(8)),
        _row("`allreduce`, 64 KiB", allreduce_by_leaders(64 * KIB)),
        *(_row(f"`allreduce`, {_amount(n)}", allreduce(n)) for n in (128 * KIB, MIB, 16 * MIB)),
        _row("`alltoall`, 8 B for each rank", alltoall(8)),
        _row("The same, if each value went by itself", alltoall_directly(8)),
    ]
    return "\n".join(rows)


if __name__ == "__main__":
    print(table())
