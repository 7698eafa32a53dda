"""Draws a host's timeline as SVG. Only numbers go into it, so nothing needs escaping."""

from collections.abc import Iterator
from math import ceil, floor, log10

from foxmw.monitor.text import duration
from foxmw.monitor.timeline import Interval, Timeline

LEFT, RIGHT = 46, 530
RATE_TOP, RATE_BOTTOM = 20, 140
REFUSALS_TOP, REFUSALS_BOTTOM = 166, 202
# With fewer requests in an interval, rounding alone would make a kept limit look broken.
LEAST_IN_AN_INTERVAL = 4
LEAST_INTERVALS = 10
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)


def plot(timeline: Timeline, seconds: float) -> str:
    """The rate against its limit, and below that the 429s, from the start to `seconds`."""
    timeline.at(seconds)
    while _is_sparse(timeline) and seconds / timeline.width >= 2 * LEAST_INTERVALS:
        timeline.coarsen()
    width = timeline.width
    intervals = [timeline.intervals[index] for index in range(int(seconds / width) + 1)]
    rates, limits = [part.attempts / width for part in intervals], _limits(intervals)
    refusals = [part.status_429 for part in intervals]
    # A limit far above the traffic would flatten it.
    top = _round_up(max(*rates, *(limit for limit in limits if limit <= 10 * max(rates))) * 1.05)
    most = _round_up(max(refusals))
    parts = [
        _axis("requests a second", RATE_TOP, RATE_BOTTOM, (0, top / 2, top)),
        _bars("rate", [rate / top for rate in rates], RATE_TOP, RATE_BOTTOM),
        _line([limit / top for limit in limits]),
        _axis(f"429s in each {duration(width)}", REFUSALS_TOP, REFUSALS_BOTTOM, (0, most)),
        _bars("refused", [count / most for count in refusals], REFUSALS_TOP, REFUSALS_BOTTOM),
        *_time_labels(len(intervals) * width),
    ]
    return f'<svg viewBox="0 0 548 222" role="img" aria-label="Rate, limit and 429s">{"".join(parts)}</svg>'


def _is_sparse(timeline: Timeline) -> bool:
    limited = [part for part in timeline.intervals.values() if part.limited]
    return sum(part.limit * timeline.width for part in limited) < LEAST_IN_AN_INTERVAL * len(limited)


def _limits(intervals: list[Interval]) -> list[float]:
    """Each interval's limit. An idle interval keeps the previous limit, up to the last attempt."""
    last = max(index for index, part in enumerate(intervals) if part.attempts or not index)
    limits, limit = [0.0] * len(intervals), 0.0
    for index, part in enumerate(intervals[: last + 1]):
        limits[index] = limit = part.limit if part.attempts else limit
    return limits


def _round_up(value: float) -> float:
    unit: float = 10.0 ** floor(log10(value or 1))
    return next(step * unit for step in (1, 2, 3, 4, 5, 6, 8, 10) if step * unit >= value)


def _axis(title: str, top: int, bottom: int, ticks: tuple[float, ...]) -> str:
    parts = [f'<text x="{LEFT}" y="{top - 7}">{title}</text>']
    for tick in ticks:
        y = round(bottom - tick / ticks[-1] * (bottom - top))
        parts.append(f'<path class="grid" d="M{LEFT} {y}H{RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y + 4}" text-anchor="end">{tick:,g}</text>')
    return "".join(parts)


def _bars(style: str, heights: list[float], top: int, bottom: int) -> str:
    step, full = (RIGHT - LEFT) / len(heights), bottom - top
    path = "".join(
        f"M{LEFT + (index + 0.08) * step:.1f} {bottom}v-{height * full:.1f}h{0.84 * step:.1f}V{bottom}z"
        for index, height in enumerate(heights)
        if height
    )
    return f'<path class="{style}" d="{path}"/>'


def _line(heights: list[float]) -> str:
    """A stepped line, with a gap where there is no limit or it is off the scale."""
    step, path, joined = (RIGHT - LEFT) / len(heights), "", False
    for index, height in enumerate(heights):
        if on_plot := 0 < height <= 1:
            y = RATE_BOTTOM - height * (RATE_BOTTOM - RATE_TOP)
            path += f"{'L' if joined else 'M'}{LEFT + index * step:.1f} {y:.1f}h{step:.1f}"
        joined = on_plot
    return f'<path class="limit" d="{path}"/>'


def _time_labels(span: int) -> Iterator[str]:
    step = next((step for step in _TIME_STEPS if span <= 7 * step), ceil(span / 7 / 86400) * 86400)
    for seconds in range(0, span + 1, step):
        x, label = LEFT + seconds / span * (RIGHT - LEFT), duration(seconds) if seconds else "0"
        yield f'<text x="{x:.0f}" y="{REFUSALS_BOTTOM + 16}" text-anchor="middle">{label}</text>'
