"""Futures that are made of other futures."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any


def collect(fs: Collection[Future[Any]]) -> Future[list[Any]]:
    """Return a future of all results. The first failure or cancellation ends it and the rest."""
    parts = list(fs)
    whole: Future[list[Any]] = Future()
    lock, missing = threading.Lock(), len(parts)

    def part_done(part: Future[Any]) -> None:
        nonlocal missing
        failed = part.cancelled() or part.exception() is not None
        with lock:
            ends = missing == 1 or (missing > 0 and failed)
            missing = 0 if ends else missing - 1
        if ends:
            _settle(whole, part, lambda _: [each.result() for each in parts], None)

    whole.add_done_callback(lambda _: [part.cancel() for part in parts])
    for part in parts:
        part.add_done_callback(part_done)
    if not parts:
        whole.set_result([])
    return whole


def compose(
    future: Future[Any],
    resulthook: Callable[[Any], Any] | None = None,
    excepthook: Callable[[BaseException], Any] | None = None,
) -> Future[Any]:
    """Return a future of `future`'s outcome, passed through a hook.

    What `excepthook` returns is raised if it is an exception, and is otherwise the result.
    """
    composed: Future[Any] = Future()
    composed.add_done_callback(lambda _: future.cancel())
    future.add_done_callback(lambda _: _settle(composed, future, resulthook, excepthook))
    return composed


def _settle(
    target: Future[Any],
    source: Future[Any],
    resulthook: Callable[[Any], Any] | None,
    excepthook: Callable[[BaseException], Any] | None,
) -> None:
    if source.cancelled():
        target.cancel()
    if not target.set_running_or_notify_cancel():
        return
    try:
        if (error := source.exception()) is None:
            result = resulthook(source.result()) if resulthook else source.result()
        elif isinstance(result := excepthook(error) if excepthook else error, BaseException):
            raise result
    except BaseException as raised:
        target.set_exception(raised)
    else:
        target.set_result(result)
