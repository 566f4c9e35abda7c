"""The reductions that move whole operands, as lists of steps for one rank.

A step is `verb + 4 * peer`. An `ISEND` may overlap the step after it; a `SEND` may not. A
rank folds in only runs of ranks that border on its own, so given an ordered tree, operands
stay in rank order.
"""

ISEND, SEND, RECV_REDUCE, RECV = range(4)


def up(parent: int, children: list[int]) -> list[int]:
    """Fold in the children, and pass the result to the parent."""
    return [RECV_REDUCE + 4 * child for child in children] + [SEND + 4 * parent] * (parent >= 0)


def across(partners: list[int]) -> list[int]:
    """Swap with each partner in turn, and fold."""
    return [verb + 4 * partner for partner in partners for verb in (ISEND, RECV_REDUCE)]


def down(parent: int, children: list[int]) -> list[int]:
    """Take the result from the parent, and pass it to the children, farthest first."""
    return [RECV + 4 * parent] * (parent >= 0) + [ISEND + 4 * child for child in children[::-1]]


def fan_in(rank: int, size: int) -> list[int]:
    """Fold in every other rank, the nearest first."""
    return [
        RECV_REDUCE + 4 * source for source in (*range(rank - 1, -1, -1), *range(rank + 1, size))
    ]


def scan(rank: int, size: int, exclusive: bool) -> list[int]:
    """Double the run of ranks that each has folded, in log n rounds.

    In an exclusive scan the operands first move up by one rank, and rank 0 drops out.
    """
    steps = []
    if exclusive:
        steps += [ISEND + 4 * (rank + 1)] * (rank + 1 < size) + [RECV + 4 * (rank - 1)] * (rank > 0)
    for level in range(size.bit_length() if rank >= exclusive else 0):
        above, below = rank + (1 << level), rank - (1 << level)
        steps += [ISEND + 4 * above] * (above < size) + [RECV_REDUCE + 4 * below] * (
            below >= exclusive
        )
    return steps
