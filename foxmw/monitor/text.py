"""Makes text from sites safe to show, and numbers easy to read."""

import re

from foxmw.urls import redact

OTHER = "(other)"
_WORD = re.compile(r"\S+")


def shown(text: str, width: int = 300) -> str:
    """One line of at most `width` characters, with no secrets in its URLs and no control characters."""
    # Redacted before it is cut, since half a credential no longer looks like one.
    text = _WORD.sub(lambda word: redact(word[0]), text)[: width + 1]
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return text if len(text) <= width else f"{text[: width - 3]}..."


class Labels(dict[str | int, str]):
    """Bounds the number of labels: the first `limit` values are their own label, and later ones get `OTHER`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __missing__(self, value: str | int) -> str:
        if len(self) >= self._limit:
            return OTHER
        label = self[value] = shown(str(value))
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
