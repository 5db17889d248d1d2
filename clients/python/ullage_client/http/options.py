"""The options that all the thin clients take."""

from collections.abc import Callable
from typing import Literal, TypedDict

from pydantic import ValidationError

from ullage_protocol.base import JsonObject, explain
from ullage_protocol.errors import InvalidParams
from ullage_protocol.guards import GuardMode
from ullage_protocol.preparing import PrepareParams
from ullage_protocol.settings import CounterName, FormatName


class Options(TypedDict, total=False):
    """Parameters of `context/prepare`, and listeners. `on_call` gets its result for each model call, without
    `request`. `on_unfitted` gets the end of the path of each model call that is sent as it came.
    `on_charge` gets what each answered call cost, fitted or not. It must not block."""

    budget: int | Literal["window"] | None
    conversation_id: str | None
    recall: bool
    summarizer: str | None
    preset: str | None
    guard_appends: GuardMode | None
    guards: list[str] | None
    on_call: Callable[[JsonObject], object] | None
    on_unfitted: Callable[[str], object] | None
    on_charge: Callable[[JsonObject], object] | None
    format: FormatName | None
    model: str | None
    context_window: int | None
    reserve_tokens: int | None
    compaction_enabled: bool | None
    counter: CounterName | None
    chars_per_token: float | None
    low_water_percent: float | None
    auto_recall: bool | None


def prepare_params(options: Options) -> JsonObject:
    """Checked at once. Later, a misspelt option would only be a warning, and nothing would be fitted."""
    given = {name: value for name, value in options.items() if value is not None and not name.startswith("on_")}
    try:
        return PrepareParams.model_validate({**given, "request": {}, "if_changed": True}).to_wire()
    except ValidationError as error:
        raise InvalidParams(f"Bad option for ullage: {explain(error)}") from None
