"""Every row of the table. The matrix is sparse: each axis is varied around a few operations."""

from benchmarks.rows import KIB, MIB, Layout, Measure, Row
from benchmarks.source import OPERATIONS

PAIR, TCP, PLAINTEXT = Layout(), Layout(transport="tcp"), Layout(transport="plaintext")
ONE, ACTORS, STOCK = Layout(ranks=1), Layout(per_process=2), Layout(loop="asyncio")
EIGHT, PACKED = Layout(ranks=8), Layout(ranks=8, per_process=4)
COSTS: list[Measure] = ["time", "memory"]
NOISY_SIZE = 4 * MIB
CURVE_SIZES = [8, 128, KIB, 5000, 16 * KIB, 64 * KIB, 300_008, MIB, 3_000_008, 16 * MIB, 256 * MIB]

TARGETS = [
    Row(operation, amount, kind, gate=gate, goal=goal)
    for operation, amount, kind, gate, goal in [
        ("send", 8, "array", 1.5, 2.5),
        ("send", KIB, "array", 1.5, 2),
        *(
            (operation, amount, kind, gate, goal)
            for operation in ("send", "send_echo")
            for amount, kind, gate, goal in [
                (64 * KIB, "array", 1.3, 2),
                (MIB, "array", 1.7, 2.3),
                (16 * MIB, "array", 1.2, 2),
                (MIB, "alloc", 4, 6),
            ]
        ),
        ("send_value", 0, "dict", 1.4, 2),
        ("stream", 8, "array", 2, 3),
        ("send_asyncio", 8, "array", 2.5, 4),
        ("allreduce", 8, "array", 1.5, 2.5),
        ("allreduce", MIB, "array", 2, 3),
        ("allreduce", 16 * MIB, "array", 1.6, 2),
        ("allreduce", MIB, "alloc", 3.5, 5),
        ("ibcast", 8, "array", 1.5, 2.5),
        ("ibcast", MIB, "array", 1.7, 2.5),
        ("ibcast", 16 * MIB, "array", 1.5, 2),
        ("ireduce", 8, "array", 1.5, 2.5),
        ("ireduce", MIB, "array", 2, 3),
        ("ireduce", 16 * MIB, "array", 1.5, 2),
        ("accumulate", 8, "array", 2, 4),
        *(("bsend", amount, "array", 1.3, 2) for amount in (8, 64 * KIB, MIB)),
    ]
]

SMALL_COLLECTIVES = [
    Row("barrier", goal=2),
    *(Row(name, 8, gate=1.2, goal=2) for name in ("allgather", "alltoall")),
    *(
        Row(name, amount, layout=Layout(ranks=ranks), gate=gate, goal=3)
        for ranks in (3, 7, 16)
        for name, amount, gate in [
            ("barrier", 0, 1.5),
            ("allreduce", 8, 1.7),
            ("allgather", 8, 1.5),
            ("alltoall", 8, 1.5),
        ]
    ),
]

OVERSUBSCRIBED = [
    *(Row("allreduce", n, layout=EIGHT, gate=1, goal=2) for n in (8, MIB, 16 * MIB)),
    *(Row("allreduce", n, layout=PACKED, gate=2, goal=3) for n in (8, MIB, 16 * MIB)),
    Row("start", layout=Layout(ranks=16), gate=1.5, goal=3),
    *(Row(name, NOISY_SIZE, layout=EIGHT) for name in ("ibcast", "ireduce")),
    *(Row(name, NOISY_SIZE, layout=EIGHT, goal=1) for name in ("noisy_ibcast", "noisy_ireduce")),
    *(
        Row(name, NOISY_SIZE, layout=EIGHT, goal=1)
        for name in ("stalled_ibcast", "stalled_ireduce")
    ),
]

NETWORK = [
    *(
        Row(operation, amount, layout=layout, gate=gate, goal=goal)
        for operation, amount, *targets in [
            ("send", 8, (1, 1.3), (0.85, 1.1)),
            ("send", 64 * KIB, (1, 2), (0.7, 1.4)),
            ("send", MIB, (0.9, 1.2), (0.5, 0.65)),
            ("send", 16 * MIB, (0.8, 1.1), (0.55, 0.7)),
            ("allreduce", 8, (1, 1.3), (0.85, 1.1)),
            ("allreduce", MIB, (0.9, 1.3), (0.45, 0.7)),
            ("stream", 8, (4, 8), (4, 8)),
        ]
        for layout, (gate, goal) in zip((PLAINTEXT, TCP), targets, strict=True)
    ),
    *(
        row
        for layout in (Layout(transport="zmq"), Layout(transport="zmq-plaintext"))
        for row in [
            Row("send_zmq", 8, layout=layout, against="pyzmq_asyncio", gate=2),
            Row("send_zmq", MIB, layout=layout, against="pyzmq_blocking", gate=1 / 1.15, goal=1),
            Row("stream", 8, layout=layout, gate=2, goal=5),
        ]
    ),
    Row("histogram", 5000, "count", TCP, goal=2, against="ours_strict"),
    Row("histogram_chunks", 100, "count", TCP, goal=2, against="ours_strict"),
    Row("fetch_behind_bulk", 16 * MIB, layout=TCP, goal=2, against="ours_strict", measure="value"),
]

PROGRAMS = [
    row
    for program, amount in [("heat", 128), ("sample_sort", 200_000), ("sgd", 128), ("farm", 40)]
    for row in (
        Row(program, amount, "count"),
        Row(program, amount, "count", gate=None, measure="share"),
    )
]

# A cost that does not grow has the ratio 1. The gate leaves room for caches that no longer fit.
BOUNDS = [
    *(Row("idle_cpu", layout=layout, limit=1, measure="value") for layout in (PAIR, TCP)),
    *(Row("timer_lateness", n, limit=2, measure="value") for n in (8, 16 * MIB)),
    Row("timer_lateness", MIB, layout=TCP, limit=2, measure="value"),
    # The default budget holds about 50,000 messages. Past that, each send waits for its receive.
    Row("match_messages", 100_000, "count", Layout(budget="256MiB"), gate=0.8, smaller=100),
    Row("match_receives", 100_000, "count", gate=0.8, smaller=100),
    Row("inprocess", 4096, "count", ONE, limit=2),
    Row("inprocess", 4096, "count", ONE, limit=300e6, measure="memory"),
    Row("start", layout=Layout(ranks=64), limit=10, gate=None),
    Row("send", 256 * MIB, limit=16 * MIB, measure="memory"),
    Row("send_view", 64 * MIB, "strided", limit=16 * MIB, measure="memory"),
    Row("allreduce", 64 * MIB, limit=16 * MIB, measure="memory"),
    Row("allreduce_view", 64 * MIB, "strided", limit=16 * MIB, measure="memory"),
    Row("bcast", 64 * MIB, "strided", Layout(ranks=3), limit=16 * MIB, measure="memory"),
    Row("reduce", 64 * MIB, "strided", Layout(ranks=7), limit=16 * MIB, measure="memory"),
    *(
        Row(operation, amount, "count", layout, gate=0.5, smaller=amount // 10, measure=measure)
        for operation, amount, layout in [
            ("grow_ranks", 2000, ONE),
            ("grow_requests", 50_000, PAIR),
            ("grow_collectives", 20_000, PAIR),
            ("grow_comms", 10_000, PAIR),
        ]
        for measure in COSTS
    ),
    # Python's garbage collector walks all that is pending. Without it, the growth is ours alone.
    *(
        Row(operation, amount, "count", layout, gate=0.5, smaller=amount // 10, collects=False)
        for operation, amount, layout in [
            ("grow_ranks", 20_000, ONE),
            ("grow_requests", 500_000, PAIR),
            ("grow_collectives", 200_000, PAIR),
        ]
    ),
    Row("grow_message", 320 * MIB, gate=0.5, smaller=32 * MIB),
]


def _rows(operations: str, *amounts: int, kind: str = "array", at: Layout = PAIR) -> list[Row]:
    return [Row(name, amount, kind, at) for name in operations.split() for amount in amounts]


SURFACE = [
    *_rows("send allreduce", *CURVE_SIZES),
    *(Row(name, MIB, rewritten=True) for name in ("send", "allreduce", "ibcast", "ireduce")),
    *_rows("send_new allreduce_new", 8, 64 * KIB, MIB, 64 * MIB),
    *_rows("send_view allreduce_view", KIB, 3_000_008, kind="strided"),
    *_rows("send_value bcast_value allreduce_leaves", KIB, 4 * MIB, kind="nested"),
    *_rows("send_value", 800, 800_000, kind="list"),
    *_rows("send_value", 100, MIB, kind="bytes"),
    *_rows("send_value", 80, kind="object"),
    *_rows("send_value allreduce_value allreduce_maxloc", 0, kind="number"),
    *_rows("sendrecv_value messages bcast_value gather_value", 0, kind="dict"),
    *_rows("allgather_value scatter_value alltoall_value", 0, kind="dict"),
    *_rows("bcast_value gather_value allgather_value scatter_value alltoall_value", MIB),
    *_rows("stream", KIB, 64 * KIB),
    *_rows("ssend isend sendrecv sendrecv_self ibsend_flush", 8, MIB),
    *_rows("rsend issend persistent waitany waitsome wildcard probe mprobe cancel", 8),
    *_rows("tasks", 10, 1000, kind="count"),
    *_rows("iprobe improbe barrier ibarrier dup split split_shared create cart graph group", 0),
    *_rows("bcast reduce gather allgather scatter alltoall", 8, 40_008, MIB),
    *_rows("iallreduce allreduce_inplace allreduce_user reduce_local", 8, MIB),
    *_rows("scan exscan reduce_scatter neighbor_allgather neighbor_alltoall", 8, MIB),
    *_rows("iallreduce_many", 8),
    *_rows("put get fetch_and_op put_fence put_created", 8, MIB),
    *_rows("accumulate", MIB),
    *_rows("get_accumulate win_allocate", KIB),
    *_rows("compare_and_swap put_lock put_access", 8),
    *_rows("send allreduce", 8, MIB, at=STOCK),
    *_rows("send_asyncio", 8, at=STOCK),
    *_rows("send sendrecv allreduce reduce", MIB, kind="huge-pages"),
    *_rows("tasks", 100, kind="count", at=STOCK),
    *_rows("send allreduce", 8, MIB, at=ACTORS),
    *_rows("send_value", 0, kind="dict", at=ACTORS),
    *(
        row
        for at in (Layout(ranks=3), Layout(ranks=7), Layout(ranks=16))
        for row in _rows("sendrecv allreduce bcast reduce allgather alltoall", 8, 100_008, at=at)
        + _rows("barrier split", 0, at=at)
    ),
]

DECLARED = [
    Row(name, **(fields | {"layout": Layout(**fields.get("layout", {}))}))
    for name, operation in OPERATIONS.items()
    for fields in operation.get("rows", ())
]

# Where two groups name the same row, the later one's targets count.
GROUPS = (
    SURFACE + PROGRAMS + BOUNDS + NETWORK + OVERSUBSCRIBED + TARGETS + SMALL_COLLECTIVES + DECLARED
)
ROWS = list({row.name: row for row in GROUPS}.values())
