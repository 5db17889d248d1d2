"""Base classes of all models: snake_case in Python, camelCase on the wire."""

from functools import cache
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

JsonObject = dict[str, Any]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, defer_build=True, protected_namespaces=()
    )


@cache
def wire_names(model: type[Model]) -> dict[str, str]:
    return {name: field.alias or name for name, field in model.model_fields.items()}


class Input(Model):
    """Something that a client sends. Unknown keys and loose types are errors."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, hide_input_in_errors=True)

    def to_wire(self) -> JsonObject:
        """The fields that were given. Shallow, because pydantic's serialiser rejects lone surrogates."""
        given = self.model_fields_set
        return {key: getattr(self, name) for name, key in wire_names(type(self)).items() if name in given}


class Params(Input):
    work_done_token: int | str | None = Field(
        default=None, description="Asks for `$/progress` notifications with this token."
    )


class Result(Model):
    """Something that the server sends. Clients ignore keys that they do not know."""

    left_out_when_null: ClassVar[frozenset[str]] = frozenset()

    def to_wire(self) -> JsonObject:
        names, optional = wire_names(type(self)), self.left_out_when_null
        return {
            names[name]: value for name, value in self.__dict__.items() if value is not None or name not in optional
        }


class Problem(Result):
    """Something wrong that did not stop the answer."""

    message: str
    path: str | None = Field(default=None, description="The file that it is in.")
    line: int | None = Field(default=None, description="Counted from 1.")
    session_id: str | None = None


def explain(error: ValidationError) -> str:
    """Names each bad key and why, without the values, which may be a user's text."""
    reasons = {"extra_forbidden": "unknown name", "missing": "required"}
    complaints = []
    for detail in error.errors(include_input=False, include_url=False)[:5]:
        place = ".".join(str(step)[:60] for step in detail["loc"])
        reason = reasons.get(detail["type"], detail["msg"].removeprefix("Value error, "))
        if detail["type"] == "union_tag_invalid":
            reason = f"kind must be one of {detail['ctx']['expected_tags']}"
        complaints.append(f"{place}: {reason}" if place else reason)
    return "; ".join(complaints)
