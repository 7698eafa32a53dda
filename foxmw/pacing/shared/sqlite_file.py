"""The file of the SQLite backend: its format, its transactions and its upkeep."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from math import inf
from operator import attrgetter
from pathlib import Path
from struct import Struct
from struct import error as StructError
from typing import TypeVar

from foxmw.errors import StateError
from foxmw.pacing.backend import NO_PACE, Pace
from foxmw.pacing.memory import Budget, Sends
from foxmw.state.database import DAMAGE, code_of, connect

T = TypeVar("T")

TAG, VERSION = b"fxlm", 1
_TABLES = (
    "TABLE budgets (name TEXT PRIMARY KEY, state BLOB, memo TEXT, expires REAL) WITHOUT ROWID",
    "TABLE sends (budget TEXT, number INTEGER, at REAL, window REAL, PRIMARY KEY (budget, number)) WITHOUT ROWID",
)
# The column `state` holds these fields, the pace, and then the leases.
_TIMES = (
    "saved_at", "sent_at", "done_at", "paced_at", "filled_at", "held_until", "since", "reset_at", "published_at",
    "expires", "wanted_since", "wanted_at",
)  # fmt: skip
_FLOATS = (*_TIMES, "tokens", "rate", "burst", "draw", "mean_gap")
_INTEGERS = ("admitted", "served", "refused", "remaining", "counted", "wanted_by")
_FIELDS = (*_FLOATS, *_INTEGERS)
_STATE, _LEASE, _values = Struct(f"<{len(_FLOATS)}d{len(_INTEGERS)}qqdq"), Struct("<qqd"), attrgetter(*_FIELDS)
# Seconds: between tries while another process writes, and before that counts as a failure, in a run and at its start.
RETRY, LONGEST_LOCK, START_WAIT = 0.001, 5.0, 30.0
_MAX_CACHED = 10_000


class StoredBudget(Budget):
    __slots__ = ("counted", "leases", "saved_at", "wanted_at", "wanted_by", "wanted_since")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.saved_at = self.wanted_at = self.wanted_since = -inf
        self.wanted_by = 0
        """The worker that is next in turn for a place. It has asked since `wanted_since`, and last at `wanted_at`."""
        self.counted = 0
        """How many sends have counted against a quota."""
        self.leases: dict[int, tuple[int, float]] = {}
        """For each worker, its requests in flight, and until when they count unless it renews them."""


class _StoredSends(Sends):
    """A quota's sends stay in their table, since there may be millions."""

    def __init__(self, execute: Callable[..., sqlite3.Cursor], budget: str, counted: int) -> None:
        self._execute, self._budget, self.counted = execute, budget, counted

    def nth_last(self, n: int) -> float:
        key = self._budget, self.counted + 1 - n
        row = (
            self._execute("SELECT at FROM sends WHERE budget = ? AND number = ?", key).fetchone()
            if key[1] > 0
            else None
        )
        return float(row[0]) if row else -inf

    def add(self, at: float, window: float) -> None:
        self.counted += 1
        self._execute("REPLACE INTO sends VALUES (?, ?, ?, ?)", (self._budget, self.counted, at, window))

    def move(self, old: float, new: float) -> None:
        latest = "SELECT number FROM sends WHERE budget = ?1 AND number > ?2 AND at = ?3 ORDER BY number DESC LIMIT 1"
        rows = self._execute(
            f"SELECT number, at FROM sends WHERE budget = ?1 AND number >= ({latest}) ORDER BY number",
            (self._budget, self.counted - 1000, old),
        ).fetchall()
        # The numbers must stay in order of time, so the sends that this one passes each move back by one.
        for (number, was), at in zip(rows, sorted([new, *(at for _, at in rows[1:])]), strict=False):
            if at != was:
                self._execute("UPDATE sends SET at = ? WHERE budget = ? AND number = ?", (at, self._budget, number))


class BudgetFile:
    """The constructor blocks. After that, the event loop never waits for a lock or for the disk to sync."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._damage: Exception | None = None
        self._saved: dict[str, tuple[tuple[bytes, str], StoredBudget]] = {}
        try:
            with ExitStack() as opened:
                # The second connection does the slow work, in a thread.
                self._connection, self._upkeep = (
                    opened.enter_context(closing(connect(path, TAG, VERSION, _TABLES, lock_wait=START_WAIT, wal=True)))
                    for _ in range(2)
                )
                if self._connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                    raise sqlite3.DatabaseError("it is damaged")
                opened.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise self._error(error) from error
        self._execute = self._connection.execute
        for pragma in "synchronous = OFF", "wal_autocheckpoint = 0", "busy_timeout = 0":
            self._execute(f"PRAGMA {pragma}")
        self._upkeep.execute("PRAGMA busy_timeout = 20")

    async def transact(self, work: Callable[[], T]) -> T:
        """Runs `work` alone among all processes. Raises `StateError`."""
        for _ in range(round(LONGEST_LOCK / RETRY)):
            if self._damage:
                raise self._error(self._damage)
            try:
                with self._connection:
                    self._execute("BEGIN IMMEDIATE")
                    return work()
            except sqlite3.Error as error:
                if (code := code_of(error)) in DAMAGE:
                    self._damage = error
                if code != sqlite3.SQLITE_BUSY:
                    raise self._error(error) from error
            await asyncio.sleep(RETRY)
        raise self._error("another process keeps it locked")

    def load(self, name: str, now: float) -> StoredBudget:
        row = self._execute("SELECT state, memo FROM budgets WHERE name = ?", (name,)).fetchone()
        # Most often no other process has changed it since this one saved it.
        saved, budget = self._saved.pop(name, (None, None))
        if budget is None or row != saved:
            budget = self._decode(name, row)
        if (step := min(now - budget.saved_at, 0.0)) < 0:
            self._shift(budget, step)
        budget.leases = {
            worker: (count, until + step) for worker, (count, until) in budget.leases.items() if until + step > now
        }
        return budget

    def last_seen(self, name: str) -> StoredBudget | None:
        """A budget as this process last saved it."""
        return self._saved[name][1] if name in self._saved else None

    def _decode(self, name: str, row: tuple[bytes, str] | None) -> StoredBudget:
        budget = StoredBudget(name)
        if row:
            try:
                *values, version, gap, concurrency = _STATE.unpack_from(row[0])
                budget.leases = {
                    worker: (count, until) for worker, count, until in _LEASE.iter_unpack(row[0][_STATE.size :])
                }
            except (StructError, TypeError):
                self._damage = sqlite3.DatabaseError(f"the record of {name} is damaged")
                raise self._damage from None
            for field, value in zip(_FIELDS, values, strict=True):
                setattr(budget, field, value)
            budget.pace = Pace(version, gap, concurrency, row[1]) if version else NO_PACE
        budget.sends = _StoredSends(self._execute, name, budget.counted)
        return budget

    def save(self, budget: StoredBudget, now: float, expires: float) -> None:
        assert isinstance(budget.sends, _StoredSends)
        budget.saved_at, budget.counted = now, budget.sends.counted
        state = _STATE.pack(*_values(budget), *budget.pace[:3])
        for worker, lease in budget.leases.items():
            state += _LEASE.pack(worker, *lease)
        self._execute("REPLACE INTO budgets VALUES (?, ?, ?, ?)", (budget.name, state, budget.pace.memo, expires))
        self._saved[budget.name] = (state, budget.pace.memo), budget
        if len(self._saved) > _MAX_CACHED:
            del self._saved[next(iter(self._saved))]

    def tidy(self, expired_by: float | None) -> None:
        """Writes the log back to the file, and may drop what has expired. It blocks."""
        if self._damage:
            return
        # What is left undone, as when another process is writing, is done the next time.
        with suppress(sqlite3.Error):
            if expired_by is not None:
                self._upkeep.execute("DELETE FROM sends WHERE at + window < ?", (expired_by,))
                self._upkeep.execute("DELETE FROM budgets WHERE expires < ?", (expired_by,))
            # The second keeps writers out, so the first leaves it little to do.
            self._upkeep.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._upkeep.execute("PRAGMA wal_checkpoint(RESTART)")

    def close(self) -> None:
        """It blocks. The last connection to close writes the log back, and must be the one that syncs."""
        self._connection.close()
        self._upkeep.close()

    def _shift(self, budget: StoredBudget, step: float) -> None:
        """The wall clock has stepped back. The budget's history moves with it, or every wait would grow by the step."""
        for field in _TIMES:
            setattr(budget, field, getattr(budget, field) + step)
        self._execute("UPDATE sends SET at = at + ? WHERE budget = ?", (step, budget.name))

    def _error(self, cause: object) -> StateError:
        return StateError(f"Cannot use the limits in {self.path}: {cause}")
