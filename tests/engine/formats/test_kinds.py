"""Each format's table of kinds against its provider's SDK, so that a new kind is decided on and not met by chance."""

import typing
from types import UnionType

import botocore.session
import pytest
import typing_extensions as extensions
from anthropic.types import ContentBlockParam
from anthropic.types.beta import BetaContentBlockParam, beta_tool_result_block_param
from google.genai import types as gemini
from openai.types import beta, chat, responses

from ullage_server.engine.formats import FORMATS
from ullage_server.engine.formats.gemini.parts import QUALIFIERS


def members(union):
    if typing.get_origin(union) in (typing.Union, UnionType):
        return [member for each in typing.get_args(union) for member in members(each)]
    return [union]


def type_names(*unions):
    hints = [extensions.get_type_hints(m) for union in unions for m in members(union) if extensions.is_typeddict(m)]
    literals = [literal for each in hints for literal in members(each["type"])]
    return {name for literal in literals for name in typing.get_args(literal)}


def bedrock_kinds():
    model = botocore.session.Session().get_service_model("bedrock-runtime")
    shapes = ("ContentBlock", "ToolResultContentBlock", "SystemContentBlock")
    return {name for shape in shapes for name in model.shape_for(shape).members}


SDK_KINDS = {
    "anthropic": lambda: type_names(ContentBlockParam, BetaContentBlockParam, beta_tool_result_block_param.Content),
    "openai-chat": lambda: type_names(chat.ChatCompletionContentPartParam, chat.ChatCompletionContentPartRefusalParam),
    "openai-responses": lambda: type_names(
        responses.ResponseInputItemParam, responses.ResponseInputContentParam, beta.BetaResponseInputItemParam
    ),
    "gemini": lambda: {field.alias for field in gemini.Part.model_fields.values()} - set(QUALIFIERS),
    "bedrock-converse": bedrock_kinds,
}


@pytest.mark.parametrize("name", SDK_KINDS)
def test_the_table_has_every_kind_that_the_sdk_has(name):
    kinds = SDK_KINDS[name]()
    assert len(kinds) >= 5
    assert kinds - FORMATS[name].kinds.keys() == set()
