"""The wildcards, and what a receive says about its message."""

from dataclasses import dataclass
from typing import Final

# Far from -1, so that `rank - 1` on rank 0 is an error and not a wildcard.
ANY_SOURCE: Final = -1_000_000_001
ANY_TAG: Final = -1_000_000_002
PROC_NULL: Final = -1_000_000_003
TAG_UB: Final = 2**31 - 1


@dataclass(slots=True)
class Status:
    """Where a message came from, and how large it is.

    `count` is the number of elements of an array, the length of `bytes`, and 1 for any
    other value. `nbytes` is the size of the data as it travelled.
    """

    source: int = ANY_SOURCE
    tag: int = ANY_TAG
    count: int = 0
    nbytes: int = 0
