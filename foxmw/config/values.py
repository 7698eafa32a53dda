"""Values as people write them: durations, sizes, host names and lists."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from ipaddress import IPv6Address, ip_network
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema, WrapValidator
from scrapy.utils.conf import closest_scrapy_cfg
from scrapy.utils.misc import load_object

from foxmw.config.problems import BadKey, dotted
from foxmw.urls import normalize_host

K = TypeVar("K")
T = TypeVar("T")

# Ten years. It keeps every sum of times finite, and exact in microseconds.
MAX_SECONDS = 3650 * 86400

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_DURATION_PART = re.compile(rf"({_NUMBER}) ?(ms|s|m|h|d) ?")
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern}){{1,5}}")
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmg])(i?))?b?", re.IGNORECASE)
_HOST = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63}){0,126}")
_NOT_IN_HOST = re.compile(r"[\s/@?#%*,:\[\]\\]")
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})


def parse_duration(value: object) -> float:
    """Seconds, from `500ms`, `1.5s`, `1h30m`, `7d` or a number."""
    text = str(value.total_seconds() if isinstance(value, timedelta) else value).strip()
    try:
        if len(text) < 100 and _DURATION.fullmatch(text):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
        else:
            seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError("expected a duration such as 500ms, 1.5s, 1h30m or 7d, or a number of seconds")
    if seconds > MAX_SECONDS:
        raise ValueError("expected a duration of at most 3650d")
    return seconds


def written_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= _SECONDS[unit] and not seconds % _SECONDS[unit]:
            return f"{seconds / _SECONDS[unit]:.10g}{unit}"
    return f"{seconds * 1000:.10g}ms" if 0 < seconds < 1 else f"{seconds:.10g}s"


def _written_size(size: int) -> int | str:
    return f"{size // 10**6}MB" if size and not size % 10**6 else size


def parse_size(value: object) -> int:
    """Bytes, from `100MB`, `512KiB` or a number."""
    text = str(value).strip()
    size = _SIZE.fullmatch(text) if len(text) < 100 else None
    if not size or (not size[2] and float(size[1]) % 1):
        raise ValueError("expected a size such as 512KiB or 100MB, or a number of bytes")
    power = " kmg".index((size[2] or " ").lower())
    return round(float(size[1]) * math.pow(1024 if size[3] else 1000, power))


def parse_host(text: str) -> str:
    """A host name or an address, in the spelling that hosts are compared in."""
    if text.count(":") > 1:
        with suppress(ValueError):
            return normalize_host(str(IPv6Address(text.removeprefix("[").removesuffix("]"))))
    if text.startswith(("*", ".")):
        raise ValueError("expected a host such as example.com, with no wildcard: it covers its subdomains")
    host = "" if _NOT_IN_HOST.search(text) or len(text) > 1000 else normalize_host(text)
    if not _HOST.fullmatch(host):
        raise ValueError("expected one host such as example.com, with no scheme, port or path")
    return host


def _parse_host_or_network(text: str) -> str:
    if "/" not in text:
        return parse_host(text)
    try:
        return str(ip_network(text))
    except ValueError:
        raise ValueError("expected a host, or a network such as 10.0.0.0/8 with no host bits set") from None


def _parse_token(text: str) -> str:
    if not _TOKEN.fullmatch(text):
        raise ValueError("expected one name, with no spaces or punctuation")
    return text


def parse_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("expected one line of text")
    return text


def project_root() -> Path:
    """Where scrapy.cfg is, else the working directory."""
    marker = closest_scrapy_cfg()
    return Path(marker).parent if marker else Path.cwd()


def _parse_path(value: object) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or not str(value).isprintable():
        raise ValueError("expected a path")
    try:
        return project_root() / Path(value).expanduser()
    except RuntimeError:
        raise ValueError("expected a path, but its ~ names no home folder") from None


def _parse_redis_url(text: str) -> str:
    if not text.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError("expected a URL that starts with redis://, rediss:// or unix://")
    return text


def check_importable(target: Any) -> Any:
    """Passes a class or a function, or the import path of one."""
    found = target
    if isinstance(target, str) and "." in target and all(map(str.isidentifier, target.split("."))):
        try:
            found = load_object(target)
        except Exception as error:  # Importing runs the user's code.
            raise ValueError(f"cannot import {target}: {type(error).__name__}: {error}") from None
    if not callable(found):
        raise ValueError("expected the import path of a class or function, such as myproject.module.name")
    return target


def _refuse_repeats(given: Any, validate: Callable[[Any], dict[Any, Any]]) -> dict[Any, Any]:
    """Two keys may differ as written and yet mean the same, as Example.com and example.com do."""
    mapping = validate(given)
    if len(mapping) < len(given):
        spellings: dict[Any, Any] = {}
        for written, value in given.items():
            (name,) = validate({written: value})
            if spellings.setdefault(name, written) != written:
                raise BadKey(written, f"repeated key: the same as {dotted((spellings[name],))}")
    return mapping


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_list(value: object) -> object:
    """One value stands for a list of one."""
    if isinstance(value, str) and "," in value:
        raise ValueError("expected a list such as [a, b]")
    return [value] if isinstance(value, str | int) else value


_NO_BOOLEAN = BeforeValidator(_refuse_boolean)

Duration = Annotated[
    float, BeforeValidator(parse_duration), PlainSerializer(written_duration, when_used="json"), _NUMBER_OR_TEXT
]
Size = Annotated[int, BeforeValidator(parse_size), PlainSerializer(_written_size, when_used="json"), _NUMBER_OR_TEXT]
Count = Annotated[int, Field(ge=0, le=10**12), _NO_BOOLEAN]
PositiveCount = Annotated[int, Field(ge=1, le=10**12), _NO_BOOLEAN]
Positive = Annotated[float, Field(gt=0, le=10**12, allow_inf_nan=False), _NO_BOOLEAN]
Factor = Annotated[float, Field(ge=0, le=100, allow_inf_nan=False), _NO_BOOLEAN]
Share = Annotated[float, Field(ge=0, lt=1, allow_inf_nan=False), _NO_BOOLEAN]
Port = Annotated[int, Field(ge=0, le=65535), _NO_BOOLEAN]
Status = Annotated[int, Field(ge=100, le=999)]
HostName = Annotated[str, AfterValidator(parse_host)]
HostOrNetwork = Annotated[str, AfterValidator(_parse_host_or_network)]
Token = Annotated[str, AfterValidator(_parse_token)]
Method = Annotated[Token, AfterValidator(str.upper)]
Scheme = Annotated[Token, AfterValidator(str.lower)]
Line = Annotated[str, AfterValidator(parse_line)]
RedisUrl = Annotated[Line, AfterValidator(_parse_redis_url)]
FilePath = Annotated[Path, BeforeValidator(_parse_path)]
ImportPath = Annotated[Any, AfterValidator(check_importable), PlainSerializer(str, when_used="json")]
ListOf = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
SetOf = Annotated[frozenset[T], BeforeValidator(_as_list), PlainSerializer(sorted, when_used="json")]
MapOf = Annotated[dict[K, T], WrapValidator(_refuse_repeats)]
