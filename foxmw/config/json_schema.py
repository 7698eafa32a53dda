"""The JSON Schema of the file, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from foxmw.config.schema import Config, schema_for

_VARIABLE = r"\$\{"
_NUMBER = r"^[-+0-9.eE_]+$"


def json_schema(config: Config) -> JsonSchemaValue:
    """It has the sections of all the layers that the config knows."""
    schema = schema_for(config.loaded.known_sections).document.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "foxmw.yaml"}


class _AsWritten(GenerateJsonSchema):
    """Also allows what the loader does: empty sections, quoted numbers, variables, one value for a list."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        found = super().generate_inner(schema)
        kind = schema["type"]
        if kind in ("int", "float"):
            return found | {"type": [found["type"], "string"], "pattern": f"{_NUMBER}|{_VARIABLE}"}
        if kind in ("bool", "literal"):
            return {"anyOf": [found, {"type": "string", "pattern": _VARIABLE}]}
        if "items" in found:
            return {"anyOf": [found, found["items"], {"type": "null"}]}
        if kind in ("dict", "model-fields"):
            return found | {"type": ["object", "null"]}
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return super().encode_default(sorted(dft) if isinstance(dft, frozenset) else dft)
