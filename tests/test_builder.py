import pytest

from foxmw import ConfigError, Layer, Middleware
from foxmw.builder import ORDER, build_chain, load_config
from foxmw.testing import ScriptedFetcher
from tests.support.virtual import fetch_all


class Named(Middleware):
    def __init__(self, label):
        self.label = label

    @property
    def name(self):
        return self.label

    def wrap(self, fetch):
        return fetch


async def stamp(job, fetch, value="plain"):
    job.request.headers["X-Stamp"] = value
    return await fetch(job)


def names(without=(), domains=None, **sections):
    return [each.name for each in build_chain(load_config({"middleware": sections, "domains": domains or {}}), without)]


def custom(label, **place):
    return {"class": f"{__name__}.Named", "options": {"label": label}, **place}


def test_all_layers_stand_in_one_order_whatever_the_configs():
    sections = {cls.section: {"enabled": True} for cls in reversed(ORDER)} | {"depth_limit": {"max": 1}}
    del sections["metrics"], sections["auth"]
    sections["proxies"], domains = {"urls": "proxy.test:80"}, {"shop.test": {"auth": {"headers": {"Key": "a"}}}}
    config = {"middleware": sections, "domains": domains, "monitor": {"metrics": {"enabled": True}}}
    chain = build_chain(load_config(config))
    assert " ".join(each.name for each in chain) == (
        "guard concurrency metrics ratelimit robots_txt deltafetch dedup traps autothrottle circuit_breaker "
        "cookies referer block_detector redirect depth_limit retry auth proxies"
    )


def test_layers_that_are_off_everywhere_are_left_out():
    running = "guard concurrency dedup traps circuit_breaker cookies referer block_detector redirect retry"
    assert " ".join(names()) == running
    assert not {"retry", "cookies"} & set(names(["cookies"], retry={"enabled": False}))
    assert "robots_txt" in names(domains={"shop.test": {"robots_txt": {"enabled": True}}})


def test_with_a_file_the_limits_stay_so_that_an_edit_can_switch_them_on(tmp_path):
    (tmp_path / "foxmw.yaml").write_text("")
    assert "ratelimit" in [each.name for each in build_chain(load_config(tmp_path / "foxmw.yaml"))]


def test_custom_middlewares_keep_their_listed_order_beside_any_layer():
    entries = [custom(label, after="metrics") for label in "ab"] + [custom(label, before="guard") for label in "cd"]
    chain = names(custom=[*entries, custom("e", after="b"), custom("last")])
    assert chain[:8] == ["c", "d", "guard", "concurrency", "a", "b", "e", "dedup"] and chain[-1] == "last"


def test_a_function_takes_its_options_as_keywords():
    fetcher, entry = ScriptedFetcher(), {"class": f"{__name__}.stamp", "options": {"value": "given"}}
    fetch_all({"middleware": {"custom": [entry]}}, fetcher, ["https://shop.test/"])
    assert fetcher.requests[0].headers["X-Stamp"] == b"given"


@pytest.mark.parametrize(
    ("entry", "told"),
    [
        (custom("a", after="metric"), "'metrics'"),
        ({"class": f"{__name__}.Missing"}, "Missing"),
        ({"class": f"{__name__}.Named"}, "label"),
        ({"class": f"{__name__}.stamp", "options": {"valeu": 1}}, "valeu"),
        ({"class": "builtins.object"}, "Middleware"),
    ],
)
def test_a_bad_custom_entry_is_explained(entry, told):
    with pytest.raises(ConfigError, match=told):
        names(custom=[entry])


@pytest.mark.parametrize(("base", "lack"), [(Middleware, "must define wrap"), (Layer, "section = ")])
def test_an_unfinished_class_is_told_what_it_lacks(base, lack):
    with pytest.raises(ConfigError, match=f"middleware.custom.0: .*{lack}"):
        names(custom=[{"class": type("Unfinished", (base,), {})}])
