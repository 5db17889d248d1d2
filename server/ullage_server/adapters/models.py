"""Models behind the official SDKs, which are extras and are imported on first use."""

import importlib
import json
import os
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import anyio

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import ModelError
from ullage_protocol.fitting import Completion
from ullage_server.engine.formats import FORMATS
from ullage_server.engine.formats.base import Reply
from ullage_server.engine.formats.responses import read_answer
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import compact, well_formed
from ullage_server.runtime.core.ports import Overflow

Api = Literal["anthropic", "openai-chat", "openai-responses"]

_RESOURCES = {"anthropic": "messages", "openai-chat": "chat.completions", "openai-responses": "responses"}


@dataclass(frozen=True)
class SdkModel:
    name: str
    api: Api
    model: str
    base_url: str | None
    api_key_env: str | None
    window: int | None
    max_tokens: int | None
    timeout_seconds: float
    max_retries: int

    def fields(self, max_tokens: int) -> JsonObject:
        return FORMATS[self.api].model_fields(self.model) | FORMATS[self.api].limit_fields(self.model, max_tokens)

    async def complete(self, system: str, prompt: str, max_tokens: int) -> Completion:
        api = FORMATS[self.api]
        request = api.compose(Frame(self.fields(max_tokens), system), [api.user_message(prompt)])
        reply = await self._exchange(request | api.one_off_fields(), {"temperature": 0})
        if reply.is_refusal:
            raise ModelError(f"{self.name} refused to answer.", cause="refused")
        text = "\n".join(api.read(message).text for message in reply.messages)
        return Completion(text=text, cut_off=not reply.is_finished, usage=reply.usage)

    async def send(self, request: JsonObject) -> Reply:
        return await self._exchange(request, {})

    async def _exchange(self, request: JsonObject, if_allowed: JsonObject) -> Reply:
        request = json.loads(well_formed(compact(request)))
        package = self.api.partition("-")[0]
        try:
            sdk = await anyio.to_thread.run_sync(importlib.import_module, package, abandon_on_cancel=True)
        except ImportError:
            raise ModelError(
                f"{self.name} needs an extra. In ullage's folder, run: pip install '.[{package}]'"
            ) from None
        try:
            # The SDK's own time-out is for each read and each retry; this one is for all of them.
            with anyio.fail_after(self.timeout_seconds):
                async with await anyio.to_thread.run_sync(self._client, sdk, abandon_on_cancel=True) as client:
                    try:
                        return await self._send(client, request, if_allowed)
                    except sdk.BadRequestError as error:
                        if not any(name in str(error) for name in if_allowed):
                            raise
                        return await self._send(client, request, {})  # newer models refuse it
        except (TimeoutError, sdk.APITimeoutError):
            raise ModelError(f"{self.name} did not answer in {self.timeout_seconds:g} s.", cause="timeout") from None
        except sdk.APIStatusError as error:
            if error.status_code == 413 or read_answer(error.status_code, error.response.text).overflow:
                raise Overflow from None
            # Not the body, which may quote the prompt.
            cause = "error" if error.status_code in (408, 409, 429) or error.status_code >= 500 else "refused"
            raise ModelError(
                f"{self.name} answered with HTTP {error.status_code} ({type(error).__name__}).", cause=cause
            ) from None
        except sdk.APIConnectionError:
            raise ModelError(f"Cannot connect to {self.name}. Check its base_url, and that it is running.") from None
        except (sdk.APIError, AttributeError, LookupError, TypeError, ValueError):
            raise ModelError(f"{self.name} did not answer as the {self.api} API does.") from None

    def _client(self, sdk: Any) -> Any:
        """Blocks, while it loads certificates and imports the part of the SDK that is used."""
        is_anthropic = self.api == "anthropic"
        usual = "ANTHROPIC_API_KEY" if is_anthropic else "OPENAI_API_KEY"
        # A server of the user's own never gets the provider's key unless the config names it.
        variable = self.api_key_env or (None if self.base_url else usual)
        if variable and not os.environ.get(variable):
            raise ModelError(f"{self.name} needs a key in {variable}, which is not set for the server.")
        client = (sdk.AsyncAnthropic if is_anthropic else sdk.AsyncOpenAI)(
            api_key=os.environ[variable] if variable else "none",
            base_url=self.base_url,
            timeout=self.timeout_seconds,
            max_retries=self.max_retries,
        )
        attrgetter(_RESOURCES[self.api])(client)
        return client

    async def _send(self, client: Any, request: JsonObject, more: JsonObject) -> Reply:
        reply = await attrgetter(_RESOURCES[self.api])(client).create(**request, extra_body=more)
        return FORMATS[self.api].read_reply(reply.to_dict(warnings=False))
