"""Makes text from sites safe to show, and numbers easy to read."""

import re
from collections.abc import Container, Sequence

from foxmw.urls import is_secret_name, redact

OTHER = "(other)"
_WORD = re.compile(r"\S+")
_NAME_BEFORE_VALUE = re.compile(
    r"""(?<![\w/-]) (?! ^(?:[A-Z][a-z]+){2,}+: | \w*(?:Error|Exception): )  # Not the type of an exception.
    ([\w-]++) (?: ["']?\ *+[=:]\ *+ | \ (?=b?["']) | (?<=[Bb]earer)\ )""",
    re.VERBOSE,
)
# A list; a quotation; one word, after `name=`; or else the rest of a header such as `Cookie: a=1; b=2`.
_VALUE = re.compile(r"""\[[^]]*\]?|b?(["'])(?:\\.|(?!\1).)*+\1?|(?<==)[^\s&]+|[^,}\n]+""")


def safe_line(text: str, width: int = 300) -> str:
    """One line of at most `width` characters, with no secrets in its URLs and no control characters."""
    # Redacted before it is cut, since half a credential no longer looks like one.
    text = _redact_urls(text)[: width + 1]
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def safe_error(message: str, width: int = 300) -> str:
    """As `safe_line`, and also hides a value that is named like a secret, as in `{'api_key': 'abc'}`."""
    message, kept, end = _redact_urls(message), [], 0
    for name in _NAME_BEFORE_VALUE.finditer(message):
        if name.start() >= end and is_secret_name(name[1]) and (value := _VALUE.match(message, name.end())):
            kept.append(message[end : name.end()])
            end = value.end()
    return safe_line("***".join([*kept, message[end:]]), width)


def _redact_urls(text: str) -> str:
    return _WORD.sub(lambda word: redact(word[0]), text)


class Labels(dict[str | int, str]):
    """Bounds the number of labels: the first `limit` values are their own label, and later ones get `OTHER`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __missing__(self, value: str | int) -> str:
        if len(self) >= self._limit:
            return OTHER
        label = self[value] = safe_line(str(value))
        return label


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.5:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def per_second(rate: float) -> str:
    return f"{rate:,.0f}/s" if rate >= 99.5 else f"{rate:.2g}/s"


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def in_columns(rows: Sequence[Sequence[str]], *, right: Container[int] = (), widest: int = 1000) -> list[list[str]]:
    """Pads each cell to its column's width. The columns numbered in `right` are aligned to the right."""
    widths = [min(widest, max(map(len, column))) for column in zip(*rows, strict=True)]
    return [[f"{row[n]:{'>' if n in right else '<'}{width}}" for n, width in enumerate(widths)] for row in rows]
