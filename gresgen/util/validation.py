"""Explain why data does not fit its type. msgspec checks fast; jsonschema runs only to word a failure."""

import difflib
import reprlib
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from gresgen.errors import printable

FieldPath = tuple[str | int, ...]


class InvalidField(ValueError):
    def __init__(self, path: Sequence[str | int], cause: str) -> None:
        self.path: FieldPath = tuple(path)
        field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
        super().__init__(printable(f"{field}: {cause}" if field else cause))


def schema_of(model: Any) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(model)}


def explain(data: Any, model: Any, failure: msgspec.ValidationError) -> InvalidField:
    import jsonschema

    error = next(jsonschema.Draft202012Validator(schema_of(model)).iter_errors(data), None)
    if error is None:
        return InvalidField((), str(failure))
    while error.context:
        if all(branch.validator == "type" and not branch.path for branch in error.context):
            kinds = " or ".join(
                dict.fromkeys(str(each.validator_value) for each in error.context if each.validator_value != "null")
            )
            return InvalidField(error.absolute_path, f"expected {kinds}, not {reprlib.repr(error.instance)}")
        # Of a union's branches, follow one that has the value's type; failing that, any but null.
        error = max(error.context, key=lambda e: (bool(e.path) or e.validator != "type", e.validator_value != "null"))
    path, value = tuple(error.absolute_path), reprlib.repr(error.instance)
    schema: Any = error.schema
    if error.validator == "additionalProperties":
        known = list(schema["properties"])
        unknown = next(key for key in dict(error.instance) if key not in known)
        close = difflib.get_close_matches(str(unknown).lower(), known, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"the keys here are {', '.join(known)}"
        return InvalidField((*path, unknown), f"unknown key; {hint}")
    if error.validator == "pattern":
        return InvalidField(path, f"{value} is not {schema['description']}")
    if error.validator == "type":
        return InvalidField(path, f"expected {error.validator_value}, not {value}")
    if error.validator in ("maxItems", "maxLength", "maxProperties"):
        return InvalidField(path, f"longer than the limit of {error.validator_value}")
    return InvalidField(path, error.message.replace(repr(error.instance), value))


def text_like(pattern: str, description: str, max_length: int = 256) -> msgspec.Meta:
    """Constrain a string to a pattern. A plain $ would let a final line break through in Python, unlike JSON Schema."""
    return msgspec.Meta(pattern=f"^(?:{pattern})(?!\\n)$", description=description, max_length=max_length)


NODE_NAME_PATTERN = r"(?!(?:[Dd][Ee][Ff][Aa][Uu][Ll][Tt]|ALL)$)[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
NodeName = Annotated[str, text_like(NODE_NAME_PATTERN, "a host name", 200)]
