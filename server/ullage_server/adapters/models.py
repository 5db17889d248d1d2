"""Models behind the official SDKs, which are extras and are imported on first use."""

import asyncio
import importlib
import os
import re
from dataclasses import dataclass
from typing import Any, Literal

from ullage_protocol.errors import ModelError
from ullage_protocol.fitting import Completion
from ullage_server.engine.counting.openai import MODEL_NAME as OPENAI_MODEL_NAME
from ullage_server.runtime.ports import Overflow

Api = Literal["anthropic", "openai-chat", "openai-responses"]

_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|prompt is too long|too many tokens|maximum context", re.I
)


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

    async def complete(self, system: str, prompt: str, max_tokens: int) -> Completion:
        package = self.api.partition("-")[0]
        try:
            sdk = await asyncio.to_thread(importlib.import_module, package)
        except ImportError:
            raise ModelError(
                f"{self.name} needs an extra. In ullage's folder, run: pip install '.[{package}]'"
            ) from None
        try:
            # The SDK's own time-out is for each read and each retry; this one is for all of them.
            async with asyncio.timeout(self.timeout_seconds), self._client(sdk) as client:
                try:
                    return await self._send(client, system, prompt, max_tokens, {"temperature": 0})
                except sdk.BadRequestError as error:
                    if "temperature" not in str(error):
                        raise
                    return await self._send(client, system, prompt, max_tokens, {})  # newer models refuse it
        except (TimeoutError, sdk.APITimeoutError):
            raise ModelError(f"{self.name} did not answer in {self.timeout_seconds:g} s.") from None
        except sdk.APIStatusError as error:
            if error.status_code == 413 or (error.status_code in (400, 422) and _OVERFLOW.search(str(error))):
                raise Overflow from None
            # Not the body, which may quote the prompt.
            raise ModelError(f"{self.name} answered with HTTP {error.status_code} ({type(error).__name__}).") from None
        except sdk.APIConnectionError:
            raise ModelError(f"Cannot connect to {self.name}. Check its base_url, and that it is running.") from None
        except (sdk.APIError, AttributeError, LookupError, TypeError, ValueError):
            raise ModelError(f"{self.name} did not answer as the {self.api} API does.") from None

    def _client(self, sdk: Any) -> Any:
        is_anthropic = self.api == "anthropic"
        usual = "ANTHROPIC_API_KEY" if is_anthropic else "OPENAI_API_KEY"
        # A server of the user's own never gets the provider's key unless the config names it.
        variable = self.api_key_env or (None if self.base_url else usual)
        if variable and not os.environ.get(variable):
            raise ModelError(f"{self.name} needs a key in {variable}, which is not set for the server.")
        return (sdk.AsyncAnthropic if is_anthropic else sdk.AsyncOpenAI)(
            api_key=os.environ[variable] if variable else "none",
            base_url=self.base_url,
            timeout=self.timeout_seconds,
            max_retries=self.max_retries,
        )

    async def _send(self, client: Any, system: str, prompt: str, max_tokens: int, more: dict[str, Any]) -> Completion:
        user = {"role": "user", "content": prompt}
        if self.api == "anthropic":
            reply = await client.messages.create(
                model=self.model, system=system, messages=[user], max_tokens=max_tokens, extra_body=more
            )
            text = "\n".join(block.text for block in reply.content if block.type == "text")
            is_finished = reply.stop_reason in ("end_turn", "stop_sequence")
        elif self.api == "openai-responses":
            reply = await client.responses.create(
                model=self.model,
                instructions=system,
                input=[user],
                max_output_tokens=max_tokens,
                store=False,
                extra_body=more,
            )
            text, is_finished = reply.output_text, reply.status in ("completed", None)
        else:
            # OpenAI's reasoning models take only the new name, and many compatible servers only the old.
            limit = "max_completion_tokens" if OPENAI_MODEL_NAME.search(self.model) else "max_tokens"
            messages = [{"role": "system", "content": system}, user]
            reply = await client.chat.completions.create(
                model=self.model, messages=messages, extra_body=more, **{limit: max_tokens}
            )
            choice = reply.choices[0]
            text, is_finished = choice.message.content or "", choice.finish_reason not in ("length", "content_filter")
        return Completion(
            text=text, cut_off=not is_finished, usage=reply.usage.to_dict(warnings=False) if reply.usage else None
        )
