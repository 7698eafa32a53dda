"""The base of every part of the config."""

from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from foxmw.config.problems import expectation, problem, unknown_key

_HIDDEN: Any = SkipJsonSchema


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @classmethod
    def checked(cls, values: object, where: str) -> Self:
        """Validates values that were given in code."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
        key = first["loc"]
        if first["type"] != "extra_forbidden":
            raise problem(where, key, expectation(first))
        raise problem(where, key, unknown_key(key[0], public_fields(cls)) if len(key) == 1 else "unknown key")


@cache
def public_fields(section: type[Section]) -> dict[str, FieldInfo]:
    """The keys that a user may write. The loader works out the others."""
    return {
        field.alias or name: field
        for name, field in section.model_fields.items()
        if not any(isinstance(note, _HIDDEN) for note in field.metadata)
    }
