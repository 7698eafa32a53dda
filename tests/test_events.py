from scrapy import Request

from foxmw.events import Event, Events


def test_an_event_about_a_queued_request_has_its_host_and_label():
    events, heard = Events(), []
    events.on("skip", heard.append)
    events.about_request(Request("http://a.test/1", meta={"foxmw": {"label": "shoes"}}), "skip", reason="duplicate")
    assert heard == [Event("skip", "a.test", "http://a.test/1", "shoes", reason="duplicate")]
