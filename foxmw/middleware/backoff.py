"""How long to wait before trying again."""

from random import Random

SPREAD = 0.25


def backoff(base: float, attempt: int, longest: float, random: Random) -> float:
    """`base` doubled `attempt` times, give or take a quarter, and at most `longest`."""
    return min(base * 2.0 ** min(attempt, 64) * random.uniform(1 - SPREAD, 1 + SPREAD), longest)
