"""Values as people write them: durations, sizes and host names."""

import math
import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from foxmw.urls import normalize_host

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_DURATION_PART = re.compile(rf"({_NUMBER}) ?(ms|s|m|h|d) ?")
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern}){{1,5}}")
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmg])(i?))?b?", re.IGNORECASE)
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
    return seconds


def parse_size(value: object) -> int:
    """Bytes, from `100MB`, `512KiB` or a number."""
    size = _SIZE.fullmatch(str(value).strip()[:100])
    if not size:
        raise ValueError("expected a size such as 512KiB or 100MB, or a number of bytes")
    power = " kmg".index((size[2] or " ").lower())
    return int(float(size[1]) * (1024 if size[3] else 1000) ** power)


Duration = Annotated[float, BeforeValidator(parse_duration), _NUMBER_OR_TEXT]
Size = Annotated[int, BeforeValidator(parse_size), _NUMBER_OR_TEXT]
HostName = Annotated[str, AfterValidator(normalize_host)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Status = Annotated[int, Field(ge=100, le=999)]
