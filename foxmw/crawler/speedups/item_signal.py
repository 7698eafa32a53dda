"""Sends `item_scraped` without a task for each receiver that has nothing to wait for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydispatch.robustapply import robustApply
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.defer import ensure_awaitable

from foxmw.crawler.seams import receivers, wrap

logger = logging.getLogger("scrapy.utils.signal")

TESTED = {
    "scrapy.signalmanager:SignalManager.send_catch_log_async": "5f57f812 232f9d9e",
    "scrapy.utils.signal:_send_catch_log_asyncio": "f43b0488 a3337b83",
}

Receiver = Callable[..., Any]


def apply(runtime: Any) -> None:
    wrap(runtime.crawler.signals, "send_catch_log_async", partial(_send, runtime.crawler))


async def _send(
    crawler: Crawler, stock: Callable[..., Awaitable[list[Any]]], signal: object, **arguments: Any
) -> list[Any]:
    if signal is not signals.item_scraped:
        return await stock(signal, **arguments)
    results, pending = [], []
    for receiver in receivers(crawler, signal):
        try:
            result = robustApply(receiver, signal=signal, sender=crawler, **arguments)
        except Exception as error:
            result = _logged(receiver, error)
        if result is None or isinstance(result, Exception):
            results.append((receiver, result))
        else:
            pending.append(_settle(receiver, result))
    if len(pending) > 1:
        return results + await asyncio.gather(*pending)
    return results + [await each for each in pending]


async def _settle(receiver: Receiver, result: Any) -> tuple[Receiver, Any]:
    try:
        return receiver, await ensure_awaitable(result)
    except Exception as error:
        return receiver, _logged(receiver, error)


def _logged(receiver: Receiver, error: Exception) -> Exception:
    logger.error("Error caught on signal handler: %s", receiver, exc_info=error)
    return error
