"""The agreement protocol alone, under seeded orders of delivery, deaths and closes."""

import random
from collections import defaultdict, deque
from itertools import product
from types import SimpleNamespace

from actormpi.services.communicators import agreement

LEFT = object()


class Rank:
    """Stands for both an actor and its context."""

    context_id = 0

    def __init__(self, rank, size):
        self.rank, self.size, self.members = rank, size, range(size)
        self.session = SimpleNamespace(departed={})
        self.counter, self.handlers, self.on_sweep = 0, {}, []
        self.outgoing = [deque() for _ in range(size)]
        self.part = agreement.Agreement(self, self, "agree", rank, lambda votes, _: (rank, *votes))
        self.coroutine = self.part.decision(agreement.Agreements(self))
        self.state, self.decided = "idle", None
        self.unswept = self.killed = False
        self.unreachable = set()

    def local_rank(self, rank):
        return rank

    def find_context(self, context_id):
        return None if self.state == "idle" else self

    def tell(self, rank, topic, value):
        if rank not in self.unreachable:
            self.outgoing[rank].append(value)

    def step(self):
        self.state = "running"
        try:
            self.coroutine.send(None)
        except StopIteration as stop:
            self.state, self.decided = "done", stop.value

    def sweep(self):
        self.unswept = False
        for callback in self.on_sweep:
            callback()

    def take(self, sender):
        message = sender.outgoing[self.rank].popleft()
        if message is LEFT:
            self.session.departed[sender.rank] = None
            self.unswept = True
        else:
            self.handlers["agreement"](sender.rank, message)

    def leave(self, choose=None):
        """Close or raise, and go on answering; or die, losing any tail of what is on its way."""
        self.state, self.killed = "gone", choose is not None
        self.coroutine.close()
        for queue in self.outgoing:
            for _ in range(choose.randint(0, len(queue)) if choose else 0):
                queue.pop()
            queue.append(LEFT)


def sever(choose, ranks):
    """Cut the path between two of three hosts. Each end loses any tail of what is on its way."""
    hosts = [[rank] for rank in choose.sample(ranks, 3)]
    for rank in [rank for rank in ranks if [rank] not in hosts]:
        choose.choice(hosts).append(rank)
    for one, other in product(hosts[0], hosts[1]):
        for sender, receiver in ((one, other), (other, one)):
            queue = sender.outgoing[receiver.rank]
            for _ in range(choose.randint(0, len(queue))):
                queue.pop()
            queue.append(LEFT)
            sender.unreachable.add(receiver.rank)


def simulate(seed, cut=False):
    choose = random.Random(seed)
    size = choose.randint(3, 5)
    ranks = [Rank(rank, size) for rank in range(size)]
    closers = [rank for rank in ranks if not cut and choose.random() < 0.4]
    speeds = defaultdict(lambda: choose.choice([1, 30, 900]))  # So that some links lag far.
    cut_at, moved = choose.randrange(30) if cut else -1, 0
    while present := [rank for rank in ranks if rank.state != "gone"]:
        if moved == cut_at:
            sever(choose, ranks)
        moved += 1
        listening = [rank for rank in ranks if not rank.killed]
        moves = [(to.take, by) for to in listening for by in ranks if by.outgoing[to.rank]]
        for rank in present:
            if rank.state == "idle" or (rank.state == "running" and rank.part.finished):
                moves.append((rank.step,))
            if rank.state == "done" and rank in closers:
                moves.append((rank.leave,))
            if rank.unswept:
                moves.append((rank.sweep,))
        if not moves:
            break
        move, *arguments = choose.choices(moves, [speeds[move] for move in moves])[0]
        move(*arguments)
        mover = move.__self__
        if (
            not cut
            and mover.state != "gone"
            and choose.random() < (0.2 if mover is present[0] else 0.05)
        ):
            mover.leave(choose.choice([choose, choose, None]))
    return ranks


def test_all_survivors_decide_and_even_the_dead_never_decided_otherwise():
    for seed in range(5000):
        ranks = simulate(seed)
        assert all(rank.state in ("done", "gone") for rank in ranks), seed
        decisions = {rank.decided for rank in ranks} - {None}
        assert len(decisions) <= 1, seed
        for _, *voters in decisions:
            assert {rank.rank for rank in ranks if rank.decided} <= set(voters), seed


def test_a_cut_between_two_of_three_hosts_leaves_no_rank_waiting_or_deciding_otherwise():
    for seed in range(5000):
        ranks = simulate(seed, cut=True)
        assert all(rank.state == "done" for rank in ranks), seed
        assert len({rank.decided for rank in ranks}) == 1 and ranks[0].decided, seed
