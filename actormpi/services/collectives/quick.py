"""Say which ranks wait for this one, in the collectives that do not depend on all."""

from typing import Any

from actormpi.services.collectives import exchange, prefix
from actormpi.services.collectives.collective import Collective


def scan(collective: Collective, data: Any, out: Any) -> Any:
    collective.dependents = range(collective.context.rank, collective.context.size)
    return prefix.scan(collective, data, out)


def exscan(collective: Collective, data: Any, out: Any) -> Any:
    collective.dependents = range(collective.context.rank, collective.context.size)
    return prefix.exscan(collective, data, out)


def gather(collective: Collective, data: Any, out: Any) -> Any:
    collective.dependents = [collective.root]
    return exchange.gather(collective, data, out)


def scatter(collective: Collective, items: Any, out: Any) -> Any:
    context = collective.context
    collective.dependents = range(context.size) if context.rank == collective.root else []
    return exchange.scatter(collective, items, out)
