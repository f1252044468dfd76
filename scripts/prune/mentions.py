"""What the tokens of one declaration may refer to."""

from collections.abc import Iterator
from typing import NamedTuple

from .declarations import Declaration, Kind
from .tokens import Token, closing

# After one of these words, a name is used. After any other word, it is being declared.
KEYWORDS = {"return", "else", "do", "case", "throw", "new", "delete", "template"}


class Mention(NamedTuple):
    name: str
    qualifier: str  # "cuda" for cuda::name, "." for a member access, and "" for a bare name.
    arguments: int | None  # Of a call, if they can be counted.
    may_be_function: bool


def items(brackets: list[Token], in_signature: bool = False) -> list[list[Token]] | None:
    """The comma-separated items between two brackets, or None if their number is uncertain."""
    found: list[list[Token]] = [[]]
    opening, ending = ("(", "[", "{"), (")", "]", "}")
    depth = 0
    for token in brackets[1:-1]:
        depth += (token.text in opening) - (token.text in ending)
        if in_signature:
            depth += (token.text == "<") - (token.text == ">")
        if depth == 0 and token.text in ("...", "<", "__VA_ARGS__"):
            return None
        if depth == 0 and token.text == ",":
            found.append([])
        else:
            found[-1].append(token)
    return None if depth else found if found[0] else []


def is_declared_at(tokens: list[Token], index: int) -> bool:
    """Whether a type comes before the name, as in `int n` or `const Tensor& x`."""
    while index > 0 and tokens[index - 1].text in ("*", "&"):
        index -= 1
    if index == 0:
        return False
    before = tokens[index - 1]
    return before.kind == "name" and before.text not in KEYWORDS


def mentions(declaration: Declaration, fields: set[str], discarding: set[str]) -> Iterator[Mention]:
    """`fields` has the data members of its class, which hide functions as local variables do.
    `discarding` has the macros that throw their arguments away."""
    tokens = declaration.tokens
    discarded_until = 0
    texts = [token.text for token in tokens] + ["", ""]
    variables = fields | {text for i, text in enumerate(texts[:-2]) if is_declared_at(tokens, i)}
    assigned = {text for i, text in enumerate(texts[:-2]) if texts[i + 1] == "=" != texts[i + 2]}
    variables |= assigned  # Such as b in `int a = 0, b = 0`. Nothing assigns to a function.
    lambdas = {text for i, text in enumerate(texts) if texts[i + 1 : i + 3] == ["=", "["]}
    for index, token in enumerate(tokens):
        if token.kind == "directive":
            yield from (Mention(word, "", None, False) for word in words_of(token))
        if token.kind != "name" or index < discarded_until:
            continue
        if token.text in discarding:
            discarded_until = closing(tokens, index + 1)
        start = index - (texts[index - 1] == "template")
        before, after = texts[start - 1], texts[index + 1]
        qualifier = "." if before in (".", "->") else ""
        if before == "::" and texts[start - 2] not in KEYWORDS:
            is_named = start > 1 and tokens[start - 2].kind == "name"
            qualifier = texts[start - 2] if is_named else "." if texts[start - 2] == ">" else ""
        arguments = None
        if after == "(":
            found = items(tokens[index + 1 : closing(tokens, index + 1) + 1])
            arguments = None if found is None else len(found)
        if after in ("(", "<"):
            # `Tensor sum(shape)` declares a variable, but `2 * sum(x)` and `n * sum(x)` are calls.
            may_be_function = before in ("*", "&") or not is_declared_at(tokens, index)
            may_be_function |= declaration.kind is Kind.MACRO
            may_be_function &= before in ("::", ".", "->") or token.text not in lambdas
        else:
            may_be_function = before == "::" or not (qualifier or token.text in variables)
        is_own_name = after == "(" and any(
            tokens[index + 1] is t for t in declaration.parameters[:1]
        )
        if not is_own_name:
            yield Mention(token.text, qualifier, arguments, may_be_function)


def words_of(directive: Token) -> list[str]:
    return "".join(c if c.isalnum() or c == "_" else " " for c in directive.text).split()
