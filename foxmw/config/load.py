"""Reads every source of config, and puts them in order."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.settings import BaseSettings

from foxmw.config.components import listed_sections, section_of, switched_off
from foxmw.config.document import Document
from foxmw.config.entries import Entry, Tree, branch, merge
from foxmw.config.options import LayerSection
from foxmw.config.resolve import resolve
from foxmw.config.schema import Config, Loaded, schema_for
from foxmw.config.scrapy_settings import CMDLINE, SPIDER, label, priority_of
from foxmw.config.sources import find_file, main_document, setting_documents
from foxmw.state.files import stamp_of

FileOrDict = str | Path | Mapping[str, Any] | None
Ranked = list[tuple[int, Tree]]
"""Trees with the priority of their Scrapy settings."""


def load(
    built_in: Sequence[LayerSection],
    source: FileOrDict = None,
    *,
    settings: BaseSettings | None = None,
    spider: str | None = None,
    spidercls: type[Spider] | None = None,
    script: BaseSettings | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Config:
    """The config of one spider or client. Raises ConfigError.

    `source` is a YAML file or a dict of its shape; without it, `settings` lead to the project's file.
    `script` holds the settings that the crawl was started with, and `defaults` go below every other source.
    """
    if source is None and settings is not None:
        source = find_file(settings)
    source = Path(source).absolute() if isinstance(source, str | Path) else source
    file = source if isinstance(source, Path) else None
    stamp, project = stamp_of(file) if file else None, BaseSettings() if settings is None else settings
    main = main_document(source).expand_variables(spider)
    dicts = [(rank, each.expand_variables(spider)) for rank, each in setting_documents(project, spidercls, script)]

    listed = listed_sections(project)
    by_name = {section.name: section for section in (*built_in, *listed)}
    for document in main, *(document for _, document in dicts):
        for section in _custom_sections(document.values):
            by_name.setdefault(section.name, section)
    sections = tuple(by_name.values())
    schema = schema_for(sections)

    written = main.read(schema.document)
    own = [(rank, document.read(schema.document)) for rank, document in dicts]
    scrapy = [each for section in sections for each in _from_scrapy(section, project, listed)]

    def for_spider(trees: list[Tree]) -> list[Tree]:
        return [branch(tree, "spiders", spider) for tree in trees] if spider else []

    # Later ones win.
    trees = [
        Document("default", defaults).read(schema.document),
        *_between(scrapy, 0, SPIDER),
        *(_under(section, {"enabled": Entry(True, "DOWNLOADER_MIDDLEWARES")}) for section in listed),
        written,
        *_between(own, 0, SPIDER),
        *_between(scrapy, SPIDER, CMDLINE),
        *_between(own, SPIDER, CMDLINE),
        *for_spider([written, *_between(own, 0, CMDLINE)]),
        *_between(scrapy, CMDLINE),
        *_between(own, CMDLINE),
        *for_spider(_between(own, CMDLINE)),
    ]
    # Only the last `custom` list counts. Its entries rank just below the other keys of its source.
    last = max((place for place, tree in enumerate(trees) if "custom" in branch(tree, "middleware")), default=0)
    custom = _custom_entries(trees[last], [each for each in sections if each not in built_in])
    trees[last:last] = custom.values()
    in_use = tuple(each for each in sections if each in (*built_in, *listed, *custom))
    file_tree = merge({**written, "spiders": {}}, *for_spider([written]))
    config = resolve(trees, settings, Loaded(in_use, sections, file_tree=file_tree, stamp=stamp))
    return config.model_copy(update={"file": file})


def _custom_entries(tree: Tree, sections: list[LayerSection]) -> dict[LayerSection, Tree]:
    """An entry of `custom` switches a user's layer on, and its `options` count as written in the layer's section."""
    listed, found = branch(tree, "middleware").get("custom", Entry((), "")), {}
    for entry in listed.value:
        # A second entry for one section keeps its options to itself.
        if (section := section_of(entry.target)) and section in sections and section not in found:
            options = Document(listed.where, {"enabled": True, **entry.options}).read(section.options)
            found[section] = _under(section, options)
    return found


def _custom_sections(values: Any) -> Iterator[LayerSection]:
    """Those of the layers under `custom`. They are needed to check the document, so it may still be malformed."""
    with suppress(AttributeError, LookupError, TypeError):
        for entry in values["middleware"]["custom"]:
            if section := section_of(entry["class"]):
                yield section
    with suppress(AttributeError, LookupError, TypeError):
        for spider_values in values["spiders"].values():
            yield from _custom_sections(spider_values)


def _from_scrapy(section: LayerSection, settings: BaseSettings, listed: list[LayerSection]) -> Ranked:
    found = []
    for name, option, value in section.options.carried(settings):
        rank = priority_of(settings, name)
        found.append((rank, Document(label(name, rank), {option: value}, from_scrapy=True).read(section.options)))
    if (stock := section.options.replaces) and section not in listed:
        found += switched_off(stock, settings)
    return [(rank, _under(section, tree)) for rank, tree in found]


def _under(section: LayerSection, tree: Tree) -> Tree:
    return {section.parent: {section.name: tree}}


def _between(ranked: Ranked, low: int, high: float = inf) -> list[Tree]:
    return [tree for rank, tree in ranked if low <= rank < high]
