"""What providers enforce, written apart from the product. Each check raises AssertionError with the reason.

Call a check as `CHECKS[name](request)`. Give `model` when the body does not name it: a rule that only some models have
is otherwise skipped. Give `recorded=True` for a real request, whose signatures and ids only its provider can verify.
"""

from tests.stand_ins.bodies import blocks, compact, listed
from tests.stand_ins.rules.anthropic import check_anthropic
from tests.stand_ins.rules.bedrock import check_bedrock
from tests.stand_ins.rules.chat import check_chat
from tests.stand_ins.rules.gemini import check_gemini
from tests.stand_ins.rules.ollama import check_ollama
from tests.stand_ins.rules.pi import check_pi
from tests.stand_ins.rules.responses import check_responses
from tests.stand_ins.signatures import signature
from tests.stand_ins.sizes import size

__all__ = ["CHECKS", "blocks", "check_anthropic", "compact", "listed", "signature", "size"]

CHECKS = {
    "anthropic": check_anthropic,
    "bedrock-converse": check_bedrock,
    "gemini": check_gemini,
    "ollama": check_ollama,
    "openai-chat": check_chat,
    "openai-responses": check_responses,
    "pi": check_pi,
}
