"""Checks a body against the types in its provider's own SDK. No client is made, so nothing is sent."""

import functools
import json

import botocore.session
import pydantic
from botocore.validate import ParamValidator


@functools.cache
def gemini_body():
    # Imported here because it takes seconds, and most tests do not need it.
    from google.genai import types

    class Body(pydantic.BaseModel):
        model_config = types.Content.model_config

        contents: list[types.Content]
        system_instruction: types.Content | None = None
        tools: list[types.Tool] | types.Tool | None = None
        tool_config: types.ToolConfig | None = None
        safety_settings: list[types.SafetySetting] | None = None
        model_armor_config: types.ModelArmorConfig | None = None
        cached_content: str | None = None
        # The SDK has no type for these as they are sent.
        generation_config: dict | None = None
        labels: dict | None = None
        service_tier: str | None = None

    return Body


def validate_gemini(request):
    try:
        gemini_body().model_validate_json(json.dumps(request))
    except pydantic.ValidationError as error:
        raise AssertionError(str(error)) from None


@functools.cache
def converse_shape():
    return botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def validate_converse(request):
    # The SDK takes the model with the body, and moves it to the path.
    report = ParamValidator().validate({"modelId": "any", **request}, converse_shape())
    assert not report.has_errors(), report.generate_report()


VALIDATORS = {"gemini": validate_gemini, "bedrock-converse": validate_converse}


def validate(name, request):
    """Raises AssertionError with the SDK's complaint. The other formats' SDKs do not validate requests."""
    if name in VALIDATORS:
        VALIDATORS[name](request)
