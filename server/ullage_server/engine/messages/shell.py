"""Shell commands that only show a file, and the commands inside a script of tool calls."""

import json
import re

_FILE = r"""(?:'([^'\n*]+)'|"([^"\n$*`]+)"|(?!-)([\w./\\:~@+-]+))"""
_SHELL = re.compile(
    r"""(?:\S*(?:ba|z)?sh -l?c|.{0,200}?(?:powershell|pwsh)(?:\.exe)?"?(?: -No\w+)* -Command) (["']?)(.*)\1""",
    re.IGNORECASE | re.DOTALL,
)
_POWERSHELL_OPTIONS = r"(?: -(?:Raw|Path|LiteralPath|Force)| -(?:Encoding|TotalCount|Head|Tail|First|Last) [\w-]+)*"
_READERS = (
    rf"cat -n|nl -ba|(?:head|tail)(?: -n)?(?: ?[-+]?\d+)?|sed -n \S+|(?i:(?:Get-Content|gc|cat){_POWERSHELL_OPTIONS})"
)
_RANGES = r"sed -n \S+|(?:head|tail)(?: -n)? ?[-+]?\d+|(?i:Select(?:-Object)?(?: -\w+ [\d(.,)]+)+)"
_READ = re.compile(rf"(?:{_READERS}) {_FILE}(?i:{_POWERSHELL_OPTIONS})(?: \| (?:{_RANGES}))*")
_LOOKS = re.compile(
    r"(?:cd|ls|cat|head|tail|grep|rg|find|wc|pwd|which|echo|sort|uniq|tree|stat|diff|jq|nl|sleep|sed -n|"
    r"git (?:status|diff|log|show|blame))(?: |$)"
)
_MAY_WRITE = re.compile(r"[>`]|\$\(| -(?:delete|exec)")
_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`"""
_COMMAND = re.compile(rf"""\b(?:cmd|command)["']?\s*:\s*({_STRING})""", re.DOTALL)
_PATCH = re.compile(r"""(["'`])\*\*\* Begin Patch(?:(?!\1)[^\\]|\\.)*+\1""", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)


def files_shown(command: str) -> tuple[str, ...]:
    """Empty unless showing files is all that the command does."""
    inner = wrapped[2] if (wrapped := _SHELL.fullmatch(command)) else command
    reads = [_READ.fullmatch(each.strip()) for each in re.split(r"[;\n]|&&", inner) if not _is_aside(each.strip())]
    files = [read[1] or read[2] or read[3] for read in reads if read]
    return tuple(dict.fromkeys(files)) if len(files) == len(reads) else ()


def only_looks(command: str) -> bool:
    """False unless every program in it is known to change nothing."""
    inner = wrapped[2] if (wrapped := _SHELL.fullmatch(command)) else command
    plain = re.sub(r"""'[^']*'|"[^"$`]*"|\d?> ?(?:&\d|/dev/null)""", "", inner[:2000])
    programs = filter(None, map(str.strip, re.split(r"[;|\n]|&&", plain)))
    return len(inner) <= 2000 and not _MAY_WRITE.search(plain) and all(map(_LOOKS.match, programs))


def _is_aside(command: str) -> bool:
    return not command or bool(re.fullmatch(r"cd \S+", command))


def commands_in(script: str) -> list[str]:
    """Codex's `exec` tool takes JavaScript, such as `await tools.exec_command({cmd: "cat app.py"})`."""
    return [_text_of(literal) for literal in _COMMAND.findall(script)]


def patches_in(script: str) -> str:
    return "\n".join(_text_of(found[0]) for found in _PATCH.finditer(script))


def _text_of(literal: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        is_special = len(found[1]) > 1 or found[1] in "nrt"
        return str(json.loads(f'"{found[0]}"')) if is_special else found[1]

    return _ESCAPE.sub(unescape, literal[1:-1])
