"""The base of every part of the config. Pydantic does all the checking."""

from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from foxmw.config.entries import Tree, leaves, plain
from foxmw.config.problems import BadKey, Key, expected_mapping, first_problem, problem, unknown_key

T = TypeVar("T")
_HIDDEN = SkipJsonSchema()  # type: ignore[type-arg]
Derived = Annotated[T, _HIDDEN]
"""The type of an option that the loader works out, and that a user may not write."""


class Stage(Enum):
    PART = "One source. Another may hold the keys that it lacks."
    MERGED = "All sources together, with the derived options."


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    exclusive: ClassVar[tuple[str, ...]] = ()
    """Keys that set one thing in different ways. A source gives one at most, which replaces an earlier source's."""
    required: ClassVar[tuple[str, ...]] = ()
    """Keys that some source must give."""

    def check(self) -> None:
        """Override this to check keys that depend on each other. Raises BadKey."""

    @classmethod
    def checked(cls, values: object, where: str) -> Self:
        """Validates values that were given in code."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise problem(where, *first_problem(error)) from None

    @classmethod
    def from_tree(cls, tree: Tree, prefix: Key = ()) -> Self:
        """Validates what all sources say together. `prefix` is the section's own key."""
        try:
            return cls.model_validate(plain(tree), context=Stage.MERGED)
        except ValidationError as error:
            key, text = first_problem(error)
        # A missing key has no file and line, so the error gives those of a key beside it.
        near = {found: entry.where for found, entry in leaves(tree) if found[: len(key) - 1] == key[:-1]}
        raise problem(near.get(key) or next(iter(near.values()), "config"), (*prefix, *key), text)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if data is None or info.context is Stage.MERGED:
            return data or {}
        fields = public_fields(cls)
        if not isinstance(data, Mapping):
            raise ValueError(expected_mapping(data, fields))
        for name in data:
            if name not in fields:
                raise BadKey(name, unknown_key(name, fields))
        if len(both := [name for name in cls.exclusive if data.get(name) is not None]) > 1:
            raise BadKey(both[1], f"expected {' or '.join(both)}, not both")
        # A list or a mapping with nothing after its colon sets nothing.
        return {
            name: value
            for name, value in data.items()
            if value is not None or not isinstance(fields[name].default, tuple | frozenset | dict)
        }

    @model_validator(mode="after")
    def _check_whole(self, info: ValidationInfo) -> Self:
        if info.context is not Stage.PART:
            for name in self.required:
                if name not in self.model_fields_set:
                    raise BadKey(name, "this key is required")
            self.check()
        return self

    def written(self, name: str) -> Any:
        """An option's value as a user would write it: plain data, with durations such as "5m"."""
        dump = self.model_dump(mode="json", include={name}, exclude_unset=name in self.model_fields_set, by_alias=True)
        return dump.popitem()[1]

    def all_keys(self, prefix: Key = ()) -> Iterator[Key]:
        """Every fixed key in and below this section."""
        for name in public_fields(type(self)):
            yield (*prefix, name)
            if isinstance(inner := getattr(self, name, None), Section):
                yield from inner.all_keys((*prefix, name))


@cache
def public_fields(section: type[Section]) -> dict[str, FieldInfo]:
    """The keys that a user may write."""
    return {field.alias or name: field for name, field in section.model_fields.items() if _HIDDEN not in field.metadata}
