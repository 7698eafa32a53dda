"""The `block_detector` section."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from scrapy.settings import BaseSettings

from foxmw.config.options import LayerOptions
from foxmw.config.scrapy_settings import setting
from foxmw.config.section import Section
from foxmw.config.values import Count, Duration, Line, ListOf, Size, Status
from foxmw.middleware.block_detector.matcher import Matcher
from foxmw.middleware.block_detector.signature import Signature, built_in_names


class BlockPattern(Section):
    name: Line = Field(description="Names the block in flags, errors and metrics.")
    status: ListOf[Status] = Field((), description="Any of these statuses.")
    body_contains: ListOf[Annotated[str, Field(min_length=1)]] = Field(
        (), description="Any of these texts, in any case."
    )
    headers: dict[str, str] = Field({}, description="All of these headers, each containing its text.")
    min_size: Size = Field(0, description="The smallest body.")
    max_size: Size | None = Field(None, description="The largest body.")
    action: Literal["retry", "flag", "close"] = Field("retry", description="`retry`, `flag` or `close`.")


def _check_pattern(pattern: BlockPattern) -> BlockPattern:
    """One with no condition only sets the action of the built-in pattern of its name."""
    if not Signature(**dict(pattern)).has_condition and pattern.name not in built_in_names():
        raise ValueError(
            f"{pattern.name!r} would match every page. Give it a status, body_contains, headers, min_size or max_size."
        )
    return pattern


def _check_built_in(name: str) -> str:
    if name not in built_in_names():
        raise ValueError(f"{name!r} is none of: {', '.join(built_in_names())}")
    return name


class BlockDetectorOptions(LayerOptions):
    max_retries: Count = Field(3, description="How often a block is retried.")
    base_delay: Duration = Field(1.0, description="The first backoff. It doubles.")
    patterns: ListOf[Annotated[BlockPattern, AfterValidator(_check_pattern)]] = Field(
        (), description="Your own patterns."
    )
    disable: ListOf[Annotated[str, AfterValidator(_check_built_in)]] = Field(
        (), description="Built-in patterns to leave out."
    )

    @classmethod
    def carried(cls, settings: BaseSettings) -> Iterator[tuple[str, str, Any]]:
        # A project that asks Scrapy for many retries expects them to cover block pages too.
        if (times := setting(settings, "RETRY_TIMES", int).value or 0) > cls.model_fields["max_retries"].default:
            yield "RETRY_TIMES", "max_retries", times

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher([Signature(**dict(pattern)) for pattern in self.patterns], self.disable)

    def differences(self, settings: BaseSettings) -> Iterator[str]:
        yield "block pages are retried and slow the host, and never reach a callback as pages"
