"""Splits a merged file into its declarations: those of namespaces, and the members of classes."""

from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from .tokens import Token, closing, split_directive

# Words that are followed by a parenthesis, but do not name a function.
ATTRIBUTES = {"alignas", "decltype", "__align__", "__attribute__", "__launch_bounds__"}
ATTRIBUTES |= {"__cluster_dims__", "__maxnreg__"}


class Kind(Enum):
    FUNCTION = auto()
    CLASS = auto()
    TYPE = auto()  # An enum, an alias or a forward declaration.
    VARIABLE = auto()
    MACRO = auto()
    ASSERTION = auto()
    OTHER = auto()  # Whatever has no name, such as a directive or `using namespace`.


@dataclass(eq=False)
class Declaration:
    kind: Kind
    names: list[str]
    namespace: tuple[str, ...]
    owner: str  # The class that it is a member of, if any, even if it is defined outside it.
    tokens: list[Token]  # A class has only those before its members.
    first_line: int
    last_line: int
    parameters: list[Token] = field(default_factory=list)  # A function's, with their parentheses.
    file: str = ""
    parent: "Declaration | None" = None  # The class whose braces it stands in.
    members: list["Declaration"] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Its tokens, with a space between each two."""
        return " ".join(token.text for token in self.tokens)

    def has(self, word: str) -> bool:
        return any(token.text == word for token in self.tokens)


class Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.position = 0

    def text(self, index: int) -> str:
        return self.tokens[index].text if index < len(self.tokens) else ""

    def scope(self, namespace: tuple[str, ...] = (), owner: str = "") -> list[Declaration]:
        """Reads up to a closing brace, or to the end. Namespaces are flattened."""
        found: list[Declaration] = []
        while (word := self.text(self.position)) not in ("}", ""):
            start = self.position
            if word in ("public", "protected", "private"):
                self.position += 2
            elif word == "namespace" and "{" in (self.text(start + 1), self.text(start + 2)):
                name = () if self.text(start + 1) == "{" else (self.text(start + 1),)
                self.position += 2 + len(name)
                found += self.scope(namespace + name)
                self.position += 1
            elif self.tokens[start].kind == "directive":
                found.append(self.directive())
            else:
                found.append(self.declaration(namespace, owner))
        return found

    def directive(self) -> Declaration:
        token = self.tokens[self.position]
        self.position += 1
        word, rest = split_directive(token)
        kind, names = (Kind.MACRO, [rest[0].text]) if word == "define" else (Kind.OTHER, [])
        mentions = [] if word == "include" else rest[len(names) :]
        return Declaration(kind, names, (), "", mentions, token.line, token.last_line)

    def head(self) -> list[int]:
        """Reads up to the parameters, the body or the initializer. Returns the indices of the
        tokens on the way that lie outside template arguments and attributes."""
        outside: list[int] = []
        angles = 0
        while True:
            word = self.text(self.position)
            if word == "operator":
                outside.append(self.position)
                self.position += 2
                while self.text(self.position) != "(":
                    self.position += 1
                return outside
            if word in ("(", "{", "=", ";", "") and (angles == 0 or word in (";", "")):
                return outside
            if word in ATTRIBUTES:
                self.position = closing(self.tokens, self.position + 1)
            elif word in ("(", "[", "{"):
                self.position = closing(self.tokens, self.position)
            elif word in ("<", ">"):
                angles += 1 if word == "<" else -1
            elif angles == 0:
                outside.append(self.position)
            self.position += 1

    def skip_to_end(self, is_function: bool) -> None:
        """Reads past the semicolon, or past a function's body."""
        while (word := self.text(self.position)) not in (";", ""):
            if word in ("(", "[", "{"):
                self.position = closing(self.tokens, self.position)
            # The braces of a member's initializer are followed by another, or by the body.
            if is_function and word == "{" and self.text(self.position + 1) not in (",", "{"):
                break
            self.position += 1
        self.position += 1

    def declaration(self, namespace: tuple[str, ...], owner: str) -> Declaration:
        start = self.position
        words = [self.text(i) for i in self.head() if self.text(i) != "template"] or [""]
        stop = self.position
        kind, names = classify(words, self.text(stop), self.text(stop + 1))
        result = Declaration(kind, names, namespace, owner, [], self.tokens[start].line, 0)
        if kind is Kind.CLASS:
            self.position += 1
            result.members = self.scope(namespace, names[0])
            for member in result.members:
                member.parent = result
            self.position += 1
        elif kind is Kind.FUNCTION:
            result.parameters = self.tokens[stop : closing(self.tokens, stop) + 1]
        qualifier = [word for word in words[:-1] if word != "~"][-2:]
        if kind is not Kind.OTHER and qualifier[1:] == ["::"] and ":" not in words:
            result.owner = qualifier[0]
        self.skip_to_end(kind is Kind.FUNCTION)
        result.tokens = self.tokens[start : stop if kind is Kind.CLASS else self.position]
        result.last_line = self.tokens[self.position - 1].last_line
        if kind is Kind.VARIABLE or (words[0] == "enum" and "class" not in words):
            result.names += listed_names(result.tokens, 1 if kind is Kind.TYPE else 0)
        return result


def classify(words: list[str], stop: str, after: str) -> tuple[Kind, list[str]]:
    """`words` is a declaration's head, which ended at the token `stop`."""
    if words[0] == "static_assert":
        return Kind.ASSERTION, []
    if words[0] in ("friend", "typedef", "namespace", "") or (words[0], stop) == ("using", ";"):
        return (Kind.FUNCTION, ["operator"]) if stop == "(" else (Kind.OTHER, [])
    if words[0] in ("struct", "class", "union", "enum", "using") and stop != "(":
        base = words.index(":") if ":" in words else len(words)
        name = [word for word in words[:base] if word != "final"][-1]
        is_class = stop == "{" and words[0] != "enum"
        return Kind.CLASS if is_class else Kind.TYPE, [name]
    if stop == "(" and (after != "*" or words[-1] == "operator"):
        return Kind.FUNCTION, [words[-1]]
    return (Kind.OTHER, []) if stop == "(" else (Kind.VARIABLE, [words[-1]])


def listed_names(tokens: list[Token], depth: int) -> list[str]:
    """The names that start or end the items of a list, as in `a = 1, b = 2`, at one depth."""
    names = []
    level = 0
    for token, following in pairwise(tokens):
        level += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if level == depth and token.kind == "name" and following.text in ("=", ",", "}"):
            names.append(token.text)
    return names
