"""Reads a merged file on stdin, and writes what its program reaches on stdout."""

import argparse
import re
import sys
from collections.abc import Callable

from . import layout
from .conditionals import Macros, resolve
from .declarations import Declaration, Kind, Parser
from .reach import Reach
from .tokens import tokenize

# The values of __CUDA_ARCH__ / 10 at which the sources change.
GENERATIONS = (50, 60, 70, 75, 80, 90)

CUDA_IF_NVCC = """
#ifdef __CUDACC__
#define ONECU_WITH_CUDA 1
#else
#define ONECU_WITH_CUDA 0
#endif
"""


def compiler_passes(arch: int | None) -> list[Macros]:
    """A file for one card also builds for older ones, as the course's compile line does."""
    common: Macros = {"ONECU_WITH_MPI": None, "ONECU_WITH_NCCL": None}
    if arch is None:
        return [
            {**common, "__CUDACC__": 1, "ONECU_WITH_CUDA": 1},
            {**common, "__CUDACC__": None, "ONECU_WITH_CUDA": 0},
        ]
    common |= {"__CUDACC__": 1, "ONECU_WITH_CUDA": 1, "ONECU_NEWEST_ARCH": arch}
    if arch != 90:
        common["__CUDA_ARCH_FEAT_SM90_ALL"] = None
    cards = [10 * card for card in (*GENERATIONS, arch) if card <= arch]
    return [{**common, "__CUDA_ARCH__": card} for card in (None, *cards)]


def parsed(lines: list[str]) -> list[Declaration]:
    return Parser(tokenize("\n".join(lines))).scope()


def emptied(
    lines: list[str], is_chosen: Callable[[Declaration, str], bool], body: str
) -> list[str]:
    """Puts `body` in the place of each chosen function's. `is_chosen` is also told its file."""
    files = layout.file_of_each_line(lines)
    for function in reversed(parsed(lines)):
        is_definition = function.kind is Kind.FUNCTION and function.tokens[-1].text == "}"
        if is_definition and is_chosen(function, files[function.first_line]):
            after = function.tokens[function.tokens.index(function.parameters[-1]) :]
            first = next(token.line for token in after if token.text == "{")
            opening = re.sub(r"(\) \{).*", r"\1", lines[first], count=1)
            lines = [*lines[:first], opening, body, "}", *lines[function.last_line + 1 :]]
    return lines


def lists_rules(function: Declaration, file: str) -> bool:
    head = function.tokens[: function.tokens.index(function.parameters[0])]
    return file.startswith("src/") and "Rules" in [token.text for token in head]


def is_cpu_kernel(function: Declaration, file: str) -> bool:
    """A kernel returns nothing, a count of its work, or the clouds that it has reordered."""
    returns = function.tokens[0].text
    return file.startswith("src/backends/cpu/") and returns in ("void", "int64_t", "Clouds")


def never_run(lines: list[str], arch: int | None) -> set[str]:
    """The functions that the program lists after `// Never runs:`, or after
    `// Never runs from sm_NN on:` for this card or an older one."""
    found = [re.fullmatch(r"// Never runs(?: from sm_(\d+) on)?: (.+)", line) for line in lines]
    applicable = [match for match in found if match and int(match[1] or 0) <= (arch or 0)]
    return {name for match in applicable for name in match[2].split()}


def is_listed(function: Declaration, names: set[str]) -> bool:
    """A name may have its innermost namespace before it, as in cpu::reduce."""
    name = function.names[0]
    return name in names or "::".join((*function.namespace[-1:], name)) in names


def pruned(lines: list[str], entry: str, arch: int | None, plain: bool) -> list[str]:
    lines = resolve(lines, compiler_passes(arch))
    if plain:
        lines = emptied(lines, lists_rules, "  return {};  // merge.sh --plain left the rules out.")
    if arch is None:
        lines[2:2] = CUDA_IF_NVCC.splitlines()
    else:
        lines[2:2] = ["", "#define ONECU_WITH_CUDA 1", f"#define ONECU_NEWEST_ARCH {arch}"]
        message = "this program needs a GPU: merge.sh --arch left out the CPU's kernels"
        lines = emptied(lines, is_cpu_kernel, f'  fail("{message}");')
    if names := never_run(lines, arch):
        message = "merge.sh left out code that this run needs; merge it without options"
        lines = emptied(
            lines, lambda function, _: is_listed(function, names), f'  fail("{message}");'
        )
    files = layout.file_of_each_line(lines)
    own_files = {file for file in files if file == entry or not file.startswith("src/")} - {""}
    reach = Reach(parsed(lines), files)
    kept = reach.run(lambda declaration: declaration.file in own_files)
    lines = layout.without(lines, (d for d in reach.all if d not in kept), kept)
    return layout.tidied(layout.regrouped(lines, own_files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entry", help="the entry file, as its marker names it; it stays whole")
    parser.add_argument("--arch", type=int, help="the newest compute capability, such as 70")
    parser.add_argument("--plain", action="store_true", help="leave out every rule")
    options = parser.parse_args()
    # Latin-1 passes every byte through, whatever the encoding of a comment.
    lines = sys.stdin.buffer.read().decode("latin-1").split("\n")
    try:
        lines = pruned(lines, options.entry, options.arch, options.plain)
    except (ValueError, IndexError) as error:
        sys.exit(f"merge.sh: cannot parse the merged file ({error}); check that it compiles whole")
    sys.stdout.buffer.write("\n".join(lines).encode("latin-1"))


if __name__ == "__main__":
    main()
