"""What one row of the table is: an operation, its data, where it runs and what it must reach."""

from dataclasses import dataclass
from typing import Literal

KIB = 1 << 10
MIB = 1 << 20
Measure = Literal["time", "memory", "share", "value"]


@dataclass(frozen=True)
class Layout:
    """How a job's ranks are started.

    `tcp` is the default path between hosts, and `zmq` is ZeroMQ alone. Both are encrypted, unlike
    `plaintext` and `zmq-plaintext`.
    """

    ranks: int = 2
    per_process: int = 1
    transport: Literal["shm", "tcp", "plaintext", "zmq", "zmq-plaintext"] = "shm"
    loop: Literal["uvloop", "asyncio"] = "uvloop"
    budget: str = ""  # `ACTORMPI_MEMORY_BUDGET`, if not the default.

    def words(self) -> list[str]:
        return [
            f"ranks={self.ranks}" * (self.ranks != 2),
            f"per-process={self.per_process}" * (self.per_process != 1),
            self.transport * (self.transport != "shm"),
            "stock-loop" * (self.loop != "uvloop"),
            f"budget={self.budget}" * bool(self.budget),
        ]


@dataclass(frozen=True)
class Row:
    """Its ratio is the best rival's figure over ours, or `limit` over ours."""

    operation: str
    amount: int = 0  # Bytes of data or, for the kind "count", how many of something.
    kind: str = "array"
    layout: Layout = Layout()
    gate: float | None = 1.0  # The least acceptable ratio; None for a row that only informs.
    goal: float | None = None
    against: str = "mpi4py"  # The rivals: the operation's forms whose names start so.
    smaller: int | None = None  # In their place: ourselves at this amount.
    limit: float | None = None  # In their place: a fixed bound.
    measure: Measure = "time"
    rewritten: bool = False  # Both sides also write the whole source before each step.
    collects: bool = True  # The garbage collector runs while the steps are timed.

    @property
    def name(self) -> str:
        words = [
            self.operation,
            self._amount(self.amount) if self.amount else "",
            self.kind * (self.kind not in ("array", "count")),
            "rewritten" * self.rewritten,
            "no-gc" * (not self.collects),
            *self.layout.words(),
            self.measure * (self.measure in ("memory", "share")),
            f"vs {self.against.removeprefix('ours_')}" * (self.against != "mpi4py"),
            f"vs {self._amount(self.smaller)}" if self.smaller else "",
        ]
        return " ".join(filter(None, words))

    def _amount(self, amount: int) -> str:
        if self.kind == "count":
            return str(amount)
        for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
            if amount % unit == 0:
                return f"{amount // unit}{name}"
        return f"{amount}B"
