import pytest

from foxmw import Chain, ConfigError, Middleware, StateError
from foxmw.middleware import Retry
from foxmw.testing import ScriptedFetcher, reply
from tests.support.virtual import fetch_all

URL = "https://shop.test/"


class Tracer(Middleware):
    def __init__(self, label, trace, fails=None):
        self.label, self.trace, self.fails = label, trace, fails

    def note(self, step):
        self.trace.append(f"{step} {self.label}")
        if step == self.fails:
            raise StateError(step)

    def open(self, context):
        self.note("open")

    def wrap(self, fetch):
        async def traced(job):
            self.note("in")
            response = await fetch(job)
            self.note("out")
            return response

        return traced

    async def commit(self):
        self.note("commit")

    async def close(self):
        self.note("close")


def test_the_first_middleware_is_outermost_and_a_chain_is_a_middleware():
    trace = []
    fetch_all(Chain(Chain(Tracer("a", trace)), Tracer("b", trace)), ScriptedFetcher(), [URL])
    assert ", ".join(trace) == "open a, open b, in a, in b, out b, out a, commit a, commit b, close b, close a"


def test_a_follow_up_comes_in_from_the_top():
    statuses = []

    async def outer(job, fetch):
        statuses.append((response := await fetch(job)).status)
        return response

    fetch_all([outer, Retry()], ScriptedFetcher(default=[reply(500), reply()]), [URL])
    assert statuses == [500, 200]


@pytest.mark.parametrize(("fails", "closed"), [("open", "a"), ("commit", "cba"), ("close", "cba")])
def test_whatever_opened_is_closed_despite_a_failure(fails, closed):
    trace = []
    with pytest.raises(StateError, match=fails):
        fetch_all([Tracer("a", trace), Tracer("b", trace, fails), Tracer("c", trace)], ScriptedFetcher(), [])
    assert [step for step in trace if step.startswith("close")] == [f"close {label}" for label in closed]


def test_a_chain_shows_and_finds_its_members():
    async def timing(job, fetch):
        return await fetch(job)

    retry = Retry()
    chain = Chain(timing, Tracer("a", []), retry)
    assert repr(chain) == "Chain(timing, Tracer, retry)" and list(chain)[-1] is retry


@pytest.mark.parametrize("wrong", [Retry, "retry", None])
def test_a_class_or_a_name_is_no_middleware(wrong):
    with pytest.raises(ConfigError, match="Middleware instance"):
        Chain(wrong)
