"""The arithmetic that the backend contract leaves open: forecasts, late writes and forgetting."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxmw.limits import Limit
from foxmw.pacing.memory import Budget

LIMITS = [
    Limit("a", rate=0.5, burst=1),
    Limit("a", delay=2, delay_max=2),
    Limit("a", quota=1, window=2),
]


@pytest.mark.parametrize("limit", LIMITS)
def test_a_slow_connect_counts_from_the_write(limit):
    budget = Budget("a")
    budget.book(limit, 10, 0)
    budget.finish(limit, 11.5, booked_at=10, late=1)
    assert budget.wait(limit, 11.5).seconds == pytest.approx(1.5)


@pytest.mark.parametrize("limit", LIMITS)
def test_a_budget_may_be_forgotten_only_once_it_changes_no_answer(limit):
    budget = Budget("a")
    budget.book(limit, 10, 0)
    assert budget.is_needed(1000)
    budget.finish(limit, 10, booked_at=10, late=0)
    assert budget.is_needed(11.9) and not budget.is_needed(12) and budget.wait(limit, 12) is None


@given(st.sampled_from([*LIMITS, Limit("a", rate=2, burst=3), Limit("a", quota=3, window=5)]), st.integers(0, 9))
def test_a_forecast_is_the_wait_that_comes_true(limit, ahead):
    budget, now = Budget("a"), 0.0
    budget.book(limit, now, 0)
    forecast = budget.wait(limit, now, ahead)
    for _ in range(ahead + 1):
        now += wait.seconds if (wait := budget.wait(limit, now)) else 0
        budget.book(limit, now, 0)
    assert now == pytest.approx(forecast.seconds if forecast else 0)
