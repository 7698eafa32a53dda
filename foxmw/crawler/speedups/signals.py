"""Sends signals without a task for each receiver, and without searching and inspecting the receivers each time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from inspect import CO_VARKEYWORDS
from types import CodeType, FunctionType, MethodType
from typing import Any

from pydispatch import dispatcher
from pydispatch.robustapply import robustApply
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.signalmanager import SignalManager
from scrapy.signals import item_scraped
from scrapy.utils.defer import ensure_awaitable
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from foxmw.crawler.seams import direct_receivers, wrap
from foxmw.crawler.speedups import require_stock

logger = logging.getLogger("scrapy.utils.signal")

TESTED = {
    "scrapy.signalmanager:SignalManager.send_catch_log": "8452185a 81ac78d8",
    "scrapy.signalmanager:SignalManager.send_catch_log_async": "5f57f812 232f9d9e",
    "scrapy.utils.signal:send_catch_log": "b2d7bd93 fba12693",
    "scrapy.utils.signal:_send_catch_log_asyncio": "f43b0488 a3337b83",
}

Receiver = Callable[..., Any]
Results = list[tuple[Receiver, Any]]


def apply(runtime: Any) -> None:
    require_stock(runtime.crawler.signals, SignalManager, "send_catch_log", "send_catch_log_async")
    sender = _Sender(runtime.crawler)
    wrap(runtime.crawler.signals, "send_catch_log", sender.send)
    wrap(runtime.crawler.signals, "send_catch_log_async", sender.send_async)


class _Sender:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    def send(self, stock: Callable[..., Results], signal: object, dont_log: Any = (), **arguments: Any) -> Results:
        if (connected := self._connected(signal, arguments)) is None:
            return stock(signal, dont_log=dont_log, **arguments)
        results = []
        for receiver in filter(None, map(_live, connected)):
            try:
                if isinstance(result := self._call(receiver, signal, arguments), Deferred):
                    _log("Cannot return deferreds from signal handler", receiver, arguments)
            except Exception as error:
                result = Failure()  # type: ignore[no-untyped-call]
                expected = dont_log if isinstance(dont_log, Sequence) else [dont_log]
                if not isinstance(error, (StopDownload, *expected)):
                    _log("Error caught on signal handler", receiver, arguments, error)
            results.append((receiver, result))
        return results

    async def send_async(self, stock: Callable[..., Awaitable[Results]], signal: object, **arguments: Any) -> Results:
        if signal is not item_scraped or (connected := self._connected(signal, arguments)) is None:
            return await stock(signal, **arguments)
        results, receivers = [], filter(None, map(_live, connected))
        for receiver in receivers:
            result = self._try(receiver, arguments)
            if result is None or isinstance(result, Exception):
                results.append((receiver, result))
            elif later := [self._receive(each, arguments) for each in receivers]:
                # They start after this one, and must not wait for its end.
                results += await asyncio.gather(_settle(receiver, result, arguments), *later)
            else:
                results.append(await _settle(receiver, result, arguments))
        return results

    async def _receive(self, receiver: Receiver, arguments: dict[str, Any]) -> tuple[Receiver, Any]:
        return await _settle(receiver, self._try(receiver, arguments), arguments)

    def _try(self, receiver: Receiver, arguments: dict[str, Any]) -> Any:
        try:
            return self._call(receiver, item_scraped, arguments)
        except Exception as error:
            _log("Error caught on signal handler", receiver, arguments, error)
            return error

    def _connected(self, signal: object, arguments: dict[str, Any]) -> Sequence[Any] | None:
        """None leaves another sender, and wildcards, to pydispatch."""
        return None if "sender" in arguments else direct_receivers(self._crawler, signal)

    def _call(self, receiver: Receiver, signal: object, arguments: dict[str, Any]) -> Any:
        is_method = type(receiver) is MethodType and type(receiver.__func__) is FunctionType
        if is_method and (names := _parameters(receiver.__code__)) is not None:
            return receiver(**{name: arguments[name] for name in names if name in arguments})
        return robustApply(receiver, signal=signal, sender=self._crawler, **arguments)


def _live(held: Any) -> Receiver | None:
    receiver: Receiver | None = held() if isinstance(held, dispatcher.WEAKREF_TYPES) else held
    return receiver


@lru_cache(256)
def _parameters(code: CodeType) -> tuple[str, ...] | None:
    """A method's parameters, or None if it takes what pydispatch adds."""
    names = code.co_varnames[1 : code.co_argcount]
    return None if code.co_flags & CO_VARKEYWORDS or "signal" in names or "sender" in names else names


async def _settle(receiver: Receiver, result: Any, arguments: dict[str, Any]) -> tuple[Receiver, Any]:
    try:
        return receiver, await ensure_awaitable(result)
    except Exception as error:
        _log("Error caught on signal handler", receiver, arguments, error)
        return receiver, error


def _log(problem: str, receiver: Receiver, arguments: dict[str, Any], error: Exception | None = None) -> None:
    logger.error("%s: %s", problem, receiver, exc_info=error, extra={"spider": arguments.get("spider")})
