"""Removes declarations from the text, and then whatever only surrounded them."""

import re
from collections.abc import Iterable

from .declarations import Declaration

MARKER = re.compile(r"// ===== (.+) =====")
OPENING = re.compile(r"namespace( \w+)? \{|#\s*if.*")
ENDING = re.compile(r"\}  // namespace( \w+)?|#\s*endif.*")
IDLE_ALONE = ("#pragma push_macro", "#pragma pop_macro", "using namespace ")
LABEL = re.compile(r" *(public|protected|private):")


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("//") and not MARKER.fullmatch(line)


def file_of_each_line(lines: list[str]) -> list[str]:
    files = [""]
    for line in lines:
        marker = MARKER.fullmatch(line)
        files.append(marker[1] if marker else files[-1])
    return files[1:]


def without(lines: list[str], dropped: Iterable[Declaration], kept: set[Declaration]) -> list[str]:
    """A declaration takes the comment above it along."""
    gone: set[int] = set()
    for declaration in dropped:
        first = declaration.first_line
        while is_comment(lines[first - 1]):
            first -= 1
        gone.update(range(first, declaration.last_line + 1))
    for declaration in kept:  # It may share a line with one that is dropped.
        gone -= {declaration.first_line, declaration.last_line}
    return [line for number, line in enumerate(lines) if number not in gone]


def is_frame(line: str) -> bool:
    """Whether a line says nothing once the declarations of its file are gone."""
    return (
        not line
        or line.startswith(("//", "#include", *IDLE_ALONE))
        or bool(OPENING.match(line) or ENDING.match(line))
    )


def regrouped(lines: list[str], own_files: set[str]) -> list[str]:
    """Drops the marker and the comments of each file of which no code is left. The library's
    system includes move to the top, and the comment that opens a file moves down to its code."""
    files = file_of_each_line(lines)
    used = {file for file, line in zip(files, lines, strict=True) if not is_frame(line)}
    includes: set[str] = set()
    openings: dict[str, list[str] | None] = {"": None}  # None once the file's code has begun.
    result = []
    depth = 0
    for file, line in zip(files, lines, strict=True):
        depth += line.startswith("#if") - line.startswith("#endif")
        opening = openings.setdefault(file, [])
        # Every build has the standard library's headers, so those may leave their conditionals.
        is_unconditional = depth == 0 or re.fullmatch(r"#include <[a-z_]+>", line)
        if line.startswith("#include <") and is_unconditional and file not in own_files:
            includes.add(line)
        elif file not in used and file:
            result += [] if line.startswith(("//", *IDLE_ALONE)) else [line]
        elif opening is None:
            result.append(line)
        elif not line or line.startswith("//"):
            opening += [] if opening and MARKER.fullmatch(line) else [line]
        else:
            result += ["", *opening, line]
            openings[file] = None
    return [
        *result[:2],
        "",
        *sorted(includes, key=lambda line: ("." not in line, line)),
        *result[2:],
    ]


def last_code(lines: list[str], past_comments: bool = False) -> int:
    index = len(lines) - 1
    while index > 0 and (not lines[index] or (past_comments and lines[index].startswith("//"))):
        index -= 1
    return index


def tidied(lines: list[str]) -> list[str]:
    """Drops empty namespaces, conditionals and sections, and lets a namespace run on from one
    file into the next."""
    result: list[str] = []
    for line in lines:
        last = last_code(result)
        previous = result[last] if result else ""
        if line.startswith("#endif") and previous.startswith("#else"):
            del result[last:]
            last = last_code(result)
            previous = result[last]
        if ENDING.fullmatch(line) and OPENING.fullmatch(previous):
            del result[last:]
            continue
        if line.startswith("namespace ") and result:
            code = last_code(result, past_comments=True)
            if f"}}  // {line.removesuffix(' {')}" == result[code]:
                del result[code - (not result[code - 1]) : code + 1]
                continue
        ends_section = line.strip() == "};" or LABEL.fullmatch(line)
        if (ends_section and LABEL.fullmatch(previous)) or (
            MARKER.fullmatch(line) and MARKER.fullmatch(previous)
        ):
            del result[last:]
        if line.strip() == "};" or (not line and result and not result[-1]):
            del result[last_code(result) + 1 :]
        opens_section = LABEL.fullmatch(previous) or previous.startswith(("class ", "struct "))
        if line or previous.endswith(";") or not (opens_section or MARKER.fullmatch(previous)):
            result.append(line)
    return result
