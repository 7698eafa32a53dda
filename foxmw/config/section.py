"""The base of every part of the config."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from foxmw.errors import ConfigError


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @classmethod
    def checked(cls, values: object, where: str) -> Self:
        """Validates values that were given in code."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise ConfigError(f"{where}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
