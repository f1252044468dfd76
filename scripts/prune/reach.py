"""Finds the declarations that a program reaches.

It goes by names, namespaces and the number of arguments, and knows no types. Where those leave a
doubt it keeps the code: a call of `x.size()` keeps `size()` in every class that is reached. It
never drops an overload that a call could choose, so a mistake is a compile error, and not a
program that means something else.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from .declarations import Declaration, Kind
from .mentions import Mention, items, mentions

# The language calls these without naming them.
IMPLICIT = {"operator", "begin", "end"}


def flattened(declarations: list[Declaration]) -> Iterator[Declaration]:
    for declaration in declarations:
        yield declaration
        yield from flattened(declaration.members)


def opened_by(declaration: Declaration) -> set[str]:
    """The names in its using-directives, or in itself if it is a namespace alias."""
    found = re.findall(r"\busing [^;=]*;|^namespace \w+ = [^;]*;", declaration.text)
    return {name for statement in found for name in statement.split()}


def converts_from_nothing(kind: Declaration) -> bool:
    """Whether it is an `enum class`, or a class whose constructors are all explicit."""
    constructors = [member for member in kind.members if member.names == kind.names]
    if kind.has("enum"):
        return kind.has("class")
    return bool(constructors) and all(member.has("explicit") for member in constructors)


class Reach:
    def __init__(self, declarations: list[Declaration], file_of_line: list[str]) -> None:
        self.all = list(flattened(declarations))
        self.by_name: dict[str, list[Declaration]] = defaultdict(list)
        self.by_owner: dict[str, list[Declaration]] = defaultdict(list)
        for declaration in self.all:
            declaration.file = file_of_line[declaration.first_line]
            self.by_owner[declaration.owner].append(declaration)
            for name in declaration.names:
                self.by_name[name].append(declaration)
        self.namespaces = {name for declaration in self.all for name in declaration.namespace}
        self.aliases: dict[str, set[str]] = defaultdict(set)  # The namespaces that each may mean.
        for declaration in self.all:
            for alias, target in re.findall(r"\bnamespace (\w+) = [^;]*?(\w+) ;", declaration.text):
                self.aliases[alias].add(target)
        self.opened: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for using in [d for d in declarations if d.kind is Kind.OTHER and d.has("using")]:
            for namespace in {d.namespace for d in self.all}:
                if namespace[: len(using.namespace)] == using.namespace:
                    self.opened[namespace] |= {token.text for token in using.tokens}
        self.discarding = {
            name
            for name, found in self.by_name.items()
            if all(
                d.kind is Kind.MACRO and d.has("...") and not d.has("__VA_ARGS__") for d in found
            )
        }
        self.kept: set[Declaration] = set()
        self.classes: set[tuple[tuple[str, ...], str]] = set()  # Those that are reached.
        # These are kept once their class is, and their arguments can exist.
        self.wanted: set[Declaration] = set()
        self.roots: set[Declaration] = set()
        self.queue: list[Declaration] = []

    def run(self, is_root: Callable[[Declaration], bool]) -> set[Declaration]:
        for declaration in self.all:
            if is_root(declaration):
                self.roots.add(declaration)
            if is_root(declaration) or self.is_kept_unnamed(declaration):
                self.want(declaration)
        while self.queue:
            while self.queue:
                self.follow(self.queue.pop())
            for declaration in self.all:
                if declaration in self.wanted or self.applies_to_kept_code(declaration):
                    self.want(declaration)
        emptied = self.namespaces - {name for d in self.kept if d.names for name in d.namespace}
        return {
            d for d in self.kept if d.kind is not Kind.OTHER or emptied.isdisjoint(opened_by(d))
        }

    def want(self, declaration: Declaration) -> None:
        self.wanted.add(declaration)
        in_class = (
            declaration.parent in self.kept
            if declaration.parent
            else (declaration.namespace, declaration.owner) in self.classes
        )
        if declaration in self.kept or (declaration.owner and not in_class):
            return
        if declaration in self.roots or not self.lacks_an_argument(declaration):
            self.kept.add(declaration)
            self.queue.append(declaration)

    def follow(self, declaration: Declaration) -> None:
        if declaration.kind is Kind.CLASS:
            self.classes.add((declaration.namespace, declaration.names[0]))
            for member in [*declaration.members, *self.by_owner[declaration.names[0]]]:
                if member in self.wanted:
                    self.want(member)
        if declaration.has("friend") and declaration.kind is Kind.OTHER:
            return
        siblings = self.by_owner[declaration.owner] if declaration.owner else []
        fields = {name for d in siblings if d.kind is Kind.VARIABLE for name in d.names}
        for mention in set(mentions(declaration, fields, self.discarding)):
            for candidate in self.by_name.get(mention.name, []):
                if candidate not in self.wanted and self.may_mean(mention, declaration, candidate):
                    self.want(candidate)

    def may_mean(self, mention: Mention, source: Declaration, candidate: Declaration) -> bool:
        if not candidate.owner and not self.is_visible(candidate, source.file):
            return False
        if candidate.kind is Kind.FUNCTION:
            if mention.name == "operator" or not mention.may_be_function:
                return False
            if not self.takes(candidate, mention.arguments):
                return False
        if meant := self.namespaces & {mention.qualifier, *self.aliases[mention.qualifier]}:
            return not candidate.owner and not meant.isdisjoint(candidate.namespace[-1:])
        if candidate.owner and candidate.kind is Kind.CLASS and not mention.qualifier:
            return candidate.owner in self.scopes_of(source.owner) or source.kind is Kind.CLASS
        if mention.qualifier == "." and candidate.kind in (Kind.CLASS, Kind.TYPE):
            return True  # A trailing return type.
        if mention.qualifier:
            return mention.qualifier != "std" and bool(candidate.owner)
        if candidate.owner and candidate.kind is Kind.FUNCTION:
            return candidate.owner in self.scopes_of(source.owner) or source.kind is Kind.MACRO
        if candidate.kind is Kind.FUNCTION or source.kind is Kind.MACRO:
            return True  # Its arguments may lead a call into any namespace.
        inner = set(candidate.namespace) - set(source.namespace)
        return not inner or not inner.isdisjoint(self.opened[source.namespace] | opened_by(source))

    def is_visible(self, declaration: Declaration, file: str) -> bool:
        """Other files see what a .cpp or .cu file defines only through another declaration."""
        return any(
            other.file == file or not other.file.endswith((".cpp", ".cu"))
            for other in [declaration, *self.by_name[declaration.names[0]]]
            if (other.namespace, other.owner) == (declaration.namespace, "")
        )

    def scopes_of(self, owner: str) -> set[str]:
        """A class, its bases and the classes around it, with all that derive from those."""
        scopes = {owner} - {""}
        related = [d for d in self.all if d.kind is Kind.CLASS] if scopes else []
        while True:
            more = set(scopes)
            for declaration in related:
                words = {token.text for token in declaration.tokens} & self.by_owner.keys()
                if words & scopes:
                    more |= words | ({declaration.owner} - {""})
            if more == scopes:
                return scopes
            scopes = more

    def takes(self, function: Declaration, arguments: int | None) -> bool:
        """Whether it can be called so. Its default arguments may stand in another declaration."""
        parameters = items(function.parameters, in_signature=True)
        if arguments is None or parameters is None or arguments == len(parameters):
            return True
        for other in self.by_name[function.names[0]]:
            same = items(other.parameters, in_signature=True) or []
            fits = other.owner == function.owner and len(same) == len(parameters) > arguments
            if fits and any(token.text == "=" for token in same[arguments]):
                return True
        return False

    def lacks_an_argument(self, function: Declaration) -> bool:
        """Whether it is a function that needs a value which the kept code cannot have: one of a
        type that nothing names, and that nothing converts to."""
        if function.owner or function.has("template"):
            return False
        for place, parameter in enumerate(items(function.parameters, in_signature=True) or []):
            words = [token.text for token in parameter if token.text not in ("const", "&")]
            named = self.by_name.get(words[0], []) if len(words) <= 2 else []
            types = [other for other in named if other.kind is not Kind.FUNCTION]
            if types and self.kept.isdisjoint(types) and all(map(converts_from_nothing, types)):
                return not self.takes(function, place)  # It may have a default.
        return False

    def is_kept_unnamed(self, declaration: Declaration) -> bool:
        """Whether it has an effect though nothing names it, once its class is reached."""
        name = declaration.names[0] if declaration.names else ""
        if declaration.kind is Kind.FUNCTION and declaration.owner:
            if declaration.has("override"):  # Such as what(), which the standard library calls.
                return not any(other.has("virtual") for other in self.by_name[name])
            return name == declaration.owner or name in IMPLICIT
        if declaration.kind is Kind.VARIABLE and not declaration.has("constexpr"):
            constructs = any(
                other.owner == token.text
                for token in declaration.tokens
                for other in self.by_name.get(token.text, [])
            )
            runs_code = declaration.has("(") or (constructs and not declaration.has("*"))
            return bool(declaration.owner) or (runs_code and not declaration.has("thread_local"))
        return declaration.kind is Kind.OTHER or (
            declaration.kind is Kind.TYPE and bool(declaration.owner)
        )

    def applies_to_kept_code(self, declaration: Declaration) -> bool:
        """An assertion or a free operator stays if all that it is about does."""
        if declaration.kind is Kind.ASSERTION:
            subjects, kinds = declaration.tokens, (Kind.CLASS, Kind.TYPE, Kind.VARIABLE)
        elif declaration.names == ["operator"]:
            subjects, kinds = declaration.parameters, (Kind.CLASS, Kind.TYPE, Kind.TYPE)
        else:
            return False
        named = [self.by_name.get(token.text, []) for token in subjects]
        groups = [[d for d in group if d.kind in kinds] for group in named]
        groups = [[d for d in group if d.file == declaration.file] or group for group in groups]
        return all(not group or not self.kept.isdisjoint(group) for group in groups)
