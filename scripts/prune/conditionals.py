"""Removes the branches of `#if` that no build for the target takes."""

import operator
import re
from dataclasses import dataclass, field

from .tokens import split_directive, tokenize

# What one pass of the compiler knows: a macro's value, or None if it is not defined. Nothing is
# known about a macro that is absent.
Macros = dict[str, int | None]

COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
COMPARISONS |= {"==": operator.eq, "!=": operator.ne}
MERGE_GUARD = "ONECU_MERGED_"


def term_holds(term: str, macros: Macros) -> bool | None:
    if match := re.fullmatch(r"(!?)defined\(?(\w+)\)?", term):
        if match[2] in macros:
            return (macros[match[2]] is not None) != bool(match[1])
    elif (match := re.fullmatch(r"(\w+)(?:([<>]=?|[=!]=)(\d+))?", term)) and match[1] in macros:
        return bool(COMPARISONS[match[2] or "!="](macros[match[1]] or 0, int(match[3] or 0)))
    return None


def holds(condition: str, macros: Macros) -> bool | None:
    """Evaluates simple terms that are joined by && and ||. None means that it cannot tell."""
    if re.search(r"\([^)]*[(&|]", condition):
        return None
    results = []
    for alternative in condition.split("||"):
        terms = [term_holds(term, macros) for term in alternative.split("&&")]
        results.append(False if False in terms else None if None in terms else True)
    return True if True in results else None if None in results else False


@dataclass
class Group:
    """One `#if` with its branches."""

    waiting: list[Macros]  # The passes that may have taken none of its branches so far.
    inside: list[Macros]  # The passes that may be in the current branch.
    is_printed: bool = False  # Whether its directives stay.
    doubted: list[Macros] = field(default_factory=list)  # The passes whose branch is not certain.


def resolve(lines: list[str], passes: list[Macros]) -> list[str]:
    """`passes` has the host's pass of the compiler, and one for each GPU architecture."""
    directives = {t.line: t for t in tokenize("\n".join(lines)) if t.kind == "directive"}
    groups = [Group([], passes)]
    # For a guard and a pass that may have defined it, whether it certainly has.
    guards: dict[tuple[str, int], bool] = {}
    result: list[str] = []
    number = 0
    while number < len(lines):
        token = directives.get(number)
        source = lines[number : (token.last_line if token else number) + 1]
        number += len(source)
        word, rest = split_directive(token) if token else ("", [])
        subject = "".join(part.text for part in rest)
        if word in ("if", "ifdef", "ifndef"):
            groups.append(Group(groups[-1].inside, []))
        group = groups[-1]
        if word in ("if", "ifdef", "ifndef", "elif", "else"):
            condition = {"ifdef": f"defined({subject})", "ifndef": f"!defined({subject})"}
            outcomes = [holds(condition.get(word, subject), macros) for macros in group.waiting]
            if word == "else":
                outcomes = [True] * len(outcomes)
            elif subject.startswith(MERGE_GUARD):
                states = [guards.get((subject, passes.index(macros))) for macros in group.waiting]
                outcomes = [True if state is None else False if state else None for state in states]
            pairs = list(zip(group.waiting, outcomes, strict=True))
            group.doubted += [macros for macros, outcome in pairs if outcome is None]
            group.inside = [macros for macros, outcome in pairs if outcome is not False]
            group.waiting = [macros for macros, outcome in pairs if outcome is not True]
            if group.inside and (group.is_printed or group.waiting):
                if word == "elif" and not group.is_printed:
                    source[0] = source[0].replace("elif", "if", 1)
                group.is_printed = True
                result += source
        elif word == "endif":
            if groups.pop().is_printed:
                result += source
        elif group.inside:
            if word == "define" and subject.startswith(MERGE_GUARD):
                for macros in group.inside:
                    is_certain = all(macros not in outer.doubted for outer in groups)
                    guards[subject, passes.index(macros)] = is_certain
            result += source
    tested = {line.split()[1] for line in result if line.startswith(f"#ifndef {MERGE_GUARD}")}
    idle = {f"#define {guard}" for guard, _ in guards if guard not in tested}
    return [line for line in result if line not in idle]
