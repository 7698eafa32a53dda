from foxmw.events import Event
from foxmw.monitor.identities import IdentityStats
from foxmw.monitor.series import Series

USES = [("a", "served"), ("b", "served"), ("c", "served"), ("c", "refused"), ("d", "failed"), ("d", "failed")]
EVENTS = [Event("identity", "shop.test", seconds=2, reason=outcome, detail=label) for label, outcome in USES]


def test_trouble_comes_first_and_the_rest_share_a_row():
    stats = IdentityStats()
    for event in EVENTS:
        stats.add(event)
    rows = [[text for (text,) in row[:4]] for row in stats.rows(2)]
    assert rows == [["d", "0", "0", "2"], ["c", "1", "1", "0"], ["(2 others)", "2", "0", "0"]]


def test_the_metrics_count_by_identity():
    series = Series("ns")
    for event in EVENTS:
        series.listeners()["identity"](event)
    (family,) = (each for each in series.collect() if each.name == "ns_identity_requests")
    assert [each.value for each in family.samples if each.labels == {"identity": "d", "outcome": "failed"}] == [2]
