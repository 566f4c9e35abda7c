"""Say whose unmatched messages fill an actor's memory budget."""

from collections import Counter

SENDERS_LISTED_MAX = 4


def describe_full(rank: int, blocked: int, held: list[tuple[int, int]]) -> str:
    """`held` has each message's source and bytes. The rank `blocked` waits for room."""
    counts = Counter(source for source, _ in held)
    sizes: Counter[int] = Counter()
    for source, nbytes in held:
        sizes[source] += nbytes
    shares = [
        f"{counts[source]} from rank {source} ({nbytes / 2**20:.1f} MiB)"
        for source, nbytes in sizes.most_common(SENDERS_LISTED_MAX)
    ]
    shares += ["and more"] * (len(sizes) > SENDERS_LISTED_MAX)
    return (
        f"rank {rank}'s memory budget is full of messages that it has not received: "
        f"{', '.join(shares)}. Rank {blocked}'s next send waits for room. Receive or discard "
        "them, or raise ACTORMPI_MEMORY_BUDGET."
    )
