import json
import re

import pytest

from foxmw.events import Event
from foxmw.monitor.series import Series
from tests.support.paths import ROOT

DASHBOARD = json.loads((ROOT / "examples/grafana/foxmw.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
SERIES_NAME = r"\$\{namespace\}_\w+"


@pytest.fixture
def labels_of():
    """The labels of each series, once every kind of event has happened."""
    series = Series("ns")
    for kind, listener in series.listeners().items():
        listener(Event(kind, "a.test"))
    return {
        sample.name.replace("ns", "${namespace}", 1): set(sample.labels)
        for family in series.collect()
        for sample in family.samples
    }


@pytest.mark.parametrize("target", TARGETS, ids=range(len(TARGETS)))
def test_each_query_names_a_real_series_and_its_labels(target, labels_of):
    (name,) = re.findall(SERIES_NAME, target["expr"])
    grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", target["expr"]))))
    matched = set(re.findall(r'(\w+)=~?"', target["expr"]))
    assert grouped | matched <= labels_of[name]
    assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) <= grouped
    assert ("rate(" in target["expr"] or "increase(" in target["expr"]) == name.endswith(("_total", "_bucket"))


def test_variables_are_defined_and_name_real_series(labels_of):
    assert set(re.findall(r"\$\{?([a-z]+)", json.dumps(DASHBOARD))) == set(VARIABLES)
    name, label = re.fullmatch(rf"label_values\(({SERIES_NAME}), (\w+)\)", VARIABLES["domain"]["query"]).groups()
    assert label in labels_of[name]
