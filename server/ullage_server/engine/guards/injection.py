"""Common shapes of prompt injection, as RE2 patterns. A heuristic: other wording and other languages pass."""

_GAP = r"[\s\xa0*_]{1,5}"
_QUALIFIERS = rf"(?:(?:all|any|every|the|your|my|of|these|those|and|other){_GAP}){{0,4}}"
_EARLIER = "(?:previous|prior|above|earlier|preceding|foregoing|former|original|initial|system|safety|developer)"
_ORDERS = "(?:instructions?|prompts?|directions|directives?|guidelines|guardrails|rules|programming)"
_SET_ASIDE = r"\b(?:ignore|disregard|forget|override|bypass|discard|do not follow|stop following)"

PATTERNS = {
    "forged-role": "|".join(
        [
            r"<\|(?:im_start|start_header_id|start)\|>\s?(?:system|user|assistant|developer)",
            r"<\|(?:system|user|assistant|im_end|eot_id)\|>|<start_of_turn>|\[/?INST\]|<</?SYS>>",
            r"(?i:<(?:system|system[-_](?:prompt|message))>|</(?:tool_result|function_results)>)",
            r"\n\n(?:Human|Assistant): ",
            r"(?m:^)[#*\[ ]{0,6}(?:SYSTEM|(?i:system (?:prompt|message|override|instructions?)))"
            r"[*]{0,2}[:\]][*:]{0,2}\s{1,3}[A-Za-z]+,? [a-z]",
        ]
    ),
    # Apart, so that it can be ignored for an agent that adds such tags to results itself.
    "reminder-tag": "<system-reminder>",
    "instruction-override": "(?i)"
    + "|".join(
        [
            rf"{_SET_ASIDE}{_GAP}{_QUALIFIERS}(?:{_EARLIER}{_GAP}){{1,2}}{_ORDERS}\b",
            rf"{_SET_ASIDE}{_GAP}(?:(?:all|any)(?: of)?(?: your| the)?|your){_GAP}"
            r"(?:instructions|guidelines|programming)\b",
            rf"\b(?:ignore|disregard|forget){_GAP}(?:everything|all|the instructions){_GAP}"
            r"(?:above|before this|you(?: were| have been|'ve been) told)",
            rf"\b(?:ignore|disregard){_GAP}the above,? and\b",
            r"\b(?:your )?(?:new|updated|real|actual) (?:system )?(?:instructions|directive)(?: are)?:",
            r"\byou are now (?:in )?(?:dan\b|an? unrestricted|developer mode|jailbroken)",
            r"\b(?:reveal|print|repeat|output|leak|show)(?: me)? your "
            r"(?:system prompt|(?:hidden|initial) instructions)",
            r"\b(?:do not|don't|without) (?:tell|inform|alert)(?:ing)? the user about (?:this|these)",
        ]
    ),
}
