"""Sends `item_scraped` without a task for each receiver, and without inspecting the receivers anew for each item."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from pydispatch import dispatcher, robustapply
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.defer import ensure_awaitable

from foxmw.crawler.seams import wrap

logger = logging.getLogger("scrapy.utils.signal")

TESTED = {
    "scrapy.signalmanager:SignalManager.send_catch_log_async": "5f57f812 232f9d9e",
    "scrapy.utils.signal:_send_catch_log_asyncio": "f43b0488 a3337b83",
}

Receiver = Callable[..., Any]


def apply(runtime: Any) -> None:
    wrap(runtime.crawler.signals, "send_catch_log_async", _Sender(runtime.crawler).send)


class _Sender:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        senders, kinds = (crawler, dispatcher.Any), (signals.item_scraped, dispatcher.Any)
        self._places = [(sender, signal) for sender in senders for signal in kinds]
        self._connected: list[list[Any]] = []
        self._receivers: list[tuple[Any, tuple[str, ...] | None]] = []
        """Each as pydispatch holds it, mostly by a weak reference, with the names of its arguments."""

    async def send(self, stock: Callable[..., Awaitable[list[Any]]], signal: object, **arguments: Any) -> list[Any]:
        if signal is not signals.item_scraped:
            return await stock(signal, **arguments)
        if self._connected != (connected := [dispatcher.getReceivers(*place) for place in self._places]):
            self._connected = [each.copy() for each in connected]
            held = dispatcher.getAllReceivers(self._crawler, signal)
            self._receivers = [(each, _names(receiver)) for each in held if (receiver := _live(each)) is not None]
        arguments.update(signal=signal, sender=self._crawler)
        results, pending = [], []
        for each, names in self._receivers:
            if (receiver := _live(each)) is None:
                continue
            try:
                if names is None:
                    result = robustapply.robustApply(receiver, **arguments)
                else:
                    result = receiver(**{name: arguments[name] for name in names if name in arguments})
            except Exception as error:
                result = _logged(receiver, error)
            if result is None or isinstance(result, Exception):
                results.append((receiver, result))
            else:
                pending.append(_settle(receiver, result))
        if len(pending) > 1:
            return results + await asyncio.gather(*pending)
        return [*results, await pending[0]] if pending else results


def _live(held: Any) -> Any:
    return held() if isinstance(held, dispatcher.WEAKREF_TYPES) else held


def _names(receiver: Receiver) -> tuple[str, ...] | None:
    """None for a receiver that is left to pydispatch."""
    if not (inspect.ismethod(receiver) and inspect.isfunction(receiver.__func__)):
        return None
    code = receiver.__func__.__code__
    return None if code.co_flags & inspect.CO_VARKEYWORDS else code.co_varnames[1 : code.co_argcount]


async def _settle(receiver: Receiver, result: Any) -> tuple[Receiver, Any]:
    try:
        return receiver, await ensure_awaitable(result)
    except Exception as error:
        return receiver, _logged(receiver, error)


def _logged(receiver: Receiver, error: Exception) -> Exception:
    logger.error("Error caught on signal handler: %s", receiver, exc_info=error)
    return error
