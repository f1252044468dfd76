"""C++ text as tokens that know their lines."""

import re
from typing import NamedTuple

PATTERN = re.compile(
    r"""(?P<comment>//(?:[^\n\\]|\\.)*|/\*.*?\*/)
      | (?P<directive>^[ \t]*\#(?:[^\n\\]|\\.)*)
      | (?P<literal>R"(?P<tag>[^ ()]*)\(.*?\)(?P=tag)"|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'
          |\d[\w.']*)
      | (?P<name>[A-Za-z_]\w*)
      | (?P<symbol>::|->|\.\.\.|\S)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


class Token(NamedTuple):
    kind: str  # One of PATTERN's groups. A directive is one token.
    text: str
    line: int  # From 0.

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n")


def tokenize(text: str) -> list[Token]:
    """Every token but the comments."""
    tokens = []
    line = position = 0
    for match in PATTERN.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        if match.lastgroup != "comment":
            tokens.append(Token(str(match.lastgroup), match.group().strip(), line))
    return tokens


def split_directive(token: Token) -> tuple[str, list[Token]]:
    """("ifdef", the tokens of X) for `#ifdef X`."""
    words = tokenize(token.text[1:].replace("\\\n", " ").replace("#", " "))
    return (words[0].text, words[1:]) if words else ("", [])


def closing(tokens: list[Token], opening: int) -> int:
    """The index of the bracket that closes the one at `opening`."""
    depth = 0
    for index in range(opening, len(tokens)):
        text = tokens[index].text
        depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
        if depth == 0:
            return index
    raise ValueError(f"line {tokens[opening].line + 1} opens a bracket that is never closed")
