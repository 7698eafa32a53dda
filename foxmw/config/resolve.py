"""Merges the sources into a Config, in which each domain has all its options."""

from collections.abc import Iterator
from dataclasses import replace

from scrapy.settings import BaseSettings

from foxmw.config.components import in_charge
from foxmw.config.entries import Entry, Tree, branch, merge
from foxmw.config.options import LayerSection
from foxmw.config.schema import Config, Loaded, schema_for


def resolve(trees: list[Tree], settings: BaseSettings | None, loaded: Loaded) -> Config:
    """Later trees win. `settings` is None outside a crawl."""
    sections, schema = loaded.known_sections, schema_for(loaded.known_sections)
    tree = merge({"state_dir": Entry(Config.model_fields["state_dir"].default, "default")}, *trees)

    theirs = {
        each.name: component
        for each in loaded.sections
        if settings and each.options.replaces and (component := in_charge(each.options.replaces, settings))
    }
    chosen = tree.get("use_scrapy", Entry((), ""))
    where = ", ".join(filter(None, [chosen.where, *theirs.values()])) or "default"
    tree["use_scrapy"] = Entry(use_scrapy := tuple(dict.fromkeys([*chosen.value, *theirs])), where)
    keeps_slots = any(each.options.replaces_slots for each in sections if each.name in use_scrapy)

    def completed(section: LayerSection, given: Tree | None) -> Tree:
        if not (keeps_slots and section.options.replaces_slots):
            return merge(given or {}, section.options.implied(given, settings))
        if given is None:
            return {"enabled": Entry(False, "use_scrapy")}
        return merge(given, section.options.implied(given, None))

    given = {each: _given(each, tree, trees, keeps_slots) for each in sections}
    for section in sections:
        tree[section.parent] = {**branch(tree, section.parent), section.name: completed(section, given[section])}
    base = schema.config.from_tree({name: node for name, node in tree.items() if name not in ("domains", "spiders")})

    by_domain = {each.name: each for each in sections if each.parent == "middleware"}
    inherited = schema.domain.model_construct(**{name: getattr(base.middleware, name) for name in by_domain})
    written, tree["domains"], domains = branch(tree, "domains"), {}, {}
    for domain in written:
        own = tree["domains"][domain] = merge(*(written.get(parent, {}) for parent in _parents_first(domain)))
        changes = {name: node.value for name, node in own.items() if name not in by_domain}
        for name in own.keys() & by_domain.keys():
            section = by_domain[name]
            own[name] = completed(section, merge(given[section] or {}, own[name]))
            changes[name] = section.options.from_tree(own[name], ("domains", domain, name))
        domains[domain] = inherited.model_copy(update=changes)
    loaded = replace(loaded, tree=tree, in_charge=theirs, keeps_slots=keeps_slots)
    return base.model_copy(update={"domains": domains, "loaded": loaded})


def _given(section: LayerSection, tree: Tree, trees: list[Tree], keeps_slots: bool) -> Tree | None:
    """What the sources say of a layer. Where Scrapy's slots apply its settings, the layer does not apply them too."""
    if not (keeps_slots and section.options.replaces_slots):
        return branch(tree, section.parent).get(section.name)
    parts = [branch(each, section.parent).get(section.name) for each in trees]
    own = [part for part in parts if part is not None and not any(getattr(n, "from_scrapy", 0) for n in part.values())]
    return merge(*own) if own else None


def _parents_first(domain: str) -> Iterator[str]:
    labels = domain.split(".")
    return (".".join(labels[start:]) for start in reversed(range(len(labels))))
