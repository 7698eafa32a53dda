from foxmw.events import KINDS
from foxmw.monitor.series import Series
from tests.support.paths import ROOT

PAGE = (ROOT / "docs/monitoring.md").read_text()


def test_the_manual_lists_every_event():
    assert [kind for kind in KINDS if f"| `{kind}` |" not in PAGE] == []


def test_the_manual_lists_every_series():
    names = [family.name.removeprefix("ns") for family in Series("ns").collect()]
    assert names and [name for name in names if f"`{name}" not in PAGE] == []
