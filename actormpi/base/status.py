"""The wildcards, and what a receive says about its message."""

from typing import Final

# Far from -1, so that `rank - 1` on rank 0 is an error and not a wildcard.
ANY_SOURCE: Final = -1_000_000_001
ANY_TAG: Final = -1_000_000_002
PROC_NULL: Final = -1_000_000_003
TAG_UB: Final = 2**31 - 1
_NAMES = {ANY_SOURCE: "ANY_SOURCE", ANY_TAG: "ANY_TAG", PROC_NULL: "PROC_NULL"}


class Status:
    """Status(source=ANY_SOURCE, tag=ANY_TAG, count=0, nbytes=0)\n--\n\nWhere a message came from.

    `count` is the number of elements of an array, the length of `bytes`, and 1 for any
    other value. `nbytes` is the size of the data as it travelled.
    """

    source: int
    tag: int
    count: int
    nbytes: int

    def __init__(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, count: int = 0, nbytes: int = 0
    ) -> None:
        self.source, self.tag, self.count, self.nbytes = source, tag, count, nbytes

    def __reduce__(self) -> tuple[type, tuple[int, int, int, int]]:
        return Status, (self.source, self.tag, self.count, self.nbytes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Status) and self.__reduce__() == other.__reduce__()

    def __repr__(self) -> str:
        source, tag = _NAMES.get(self.source, self.source), _NAMES.get(self.tag, self.tag)
        return f"Status(source={source}, tag={tag}, count={self.count}, nbytes={self.nbytes})"
