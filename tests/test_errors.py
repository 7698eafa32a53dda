import asyncio
import copy
import pickle

import pytest
from scrapy.exceptions import DownloadTimeoutError, IgnoreRequest
from scrapy.http import HtmlResponse
from scrapy.spidermiddlewares.httperror import HttpError
from twisted.internet import defer
from twisted.python.failure import Failure

from foxmw import Blocked, FoxmwError, Refusal, StatusError, WaitBudgetExceeded, classify, errors
from tests.support.paths import ROOT

CLASSES = [each for each in vars(errors).values() if isinstance(each, type) and issubclass(each, FoxmwError)]


def response(status, flags=()):
    return HtmlResponse("https://ann:hush@shop.test/?token=hush", status=status, body=b"text", flags=list(flags))


def example(cls):
    arguments = {StatusError: [response(429)], Blocked: ["wall", response(200)], WaitBudgetExceeded: ["Too long", 5.0]}
    return cls(*arguments.get(cls, ["What happened"]))


def fields(error):
    return {name: getattr(value, "body", value) for name, value in vars(error).items()}


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))])
def test_an_error_survives_copying_and_pickling(cls, clone):
    error = example(cls)
    twin = clone(error)
    assert (type(twin), str(twin), twin.kind, fields(twin)) == (cls, str(error), error.kind, fields(error))


def test_each_kind_is_unique_and_in_the_manual():
    manual = (ROOT / "docs" / "errors.md").read_text()
    own = [cls for cls in CLASSES if "kind" in vars(cls)]
    assert len({cls.kind for cls in own}) == len(own)
    assert [cls for cls in own if f"| `{cls.__name__}` | `{cls.kind}` |" not in manual] == [FoxmwError]


def test_scrapy_knows_refusals_and_blocks():
    assert issubclass(Refusal, IgnoreRequest) and issubclass(Blocked, HttpError)


@pytest.mark.parametrize("cls", [StatusError, Blocked])
def test_a_message_holds_no_secret(cls):
    assert "shop.test" in str(example(cls)) and "hush" not in repr(example(cls))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (TimeoutError(), "timeout"),
        (DownloadTimeoutError(), "timeout"),
        (asyncio.CancelledError(), "canceled"),
        (defer.CancelledError(), "canceled"),
        (StatusError(response(429)), "http_429"),
        (StatusError(response(500)), "upstream_error"),
        (HttpError(response(429, ["blocked:rate-limit"])), "http_429"),
        (HttpError(response(403, ["blocked:wall"])), "bot_block"),
        (HttpError(response(404)), "upstream_error"),
        (example(WaitBudgetExceeded), "quota_exhausted"),
        (IgnoreRequest(), "ignored"),
        (OSError("timeout"), "upstream_error"),
    ],
)
def test_any_error_has_a_kind(error, kind):
    assert classify(error) == kind


def test_an_errbacks_failure_is_classified_by_its_error():
    assert classify(Failure(TimeoutError())) == "timeout"
