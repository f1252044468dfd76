#!/usr/bin/env bash
# Runs clang-tidy on .cpp files, a folder's files at a time.
#
# Usage: clang_tidy.sh BUILD_FOLDER FILE...
#
# Nearly all of clang-tidy's time on one file goes to the standard headers, so the files of a folder
# are read as one translation unit. If that fails, perhaps only because two of them use the same
# private name, they are checked one by one, and that verdict counts.
set -euo pipefail
export build=${1:?usage: clang_tidy.sh BUILD_FOLDER FILE...}
shift

tidy() {
  clang-tidy -p "$build" --quiet --extra-arg=-fno-caret-diagnostics --extra-arg=-I"$PWD/include" "$@"
}

check_group() {
  local file others=$build/others_$$.h status=0
  if [ $# -gt 1 ]; then
    for file in "${@:2}"; do
      echo "#include \"$PWD/$file\"  // NOLINT(bugprone-suspicious-include)"
    done >"$others"
    if tidy "$1" --extra-arg="-include$(realpath "$others")" >/dev/null 2>&1; then return; fi
    echo "clang_tidy.sh: checking the $# files with $1 one by one" >&2
  fi
  for file in "$@"; do tidy "$file" || status=1; done
  return "$status"
}
export -f tidy check_group

declare -A groups
for file in "$@"; do
  # A file stands alone if it has a main, a definition of its own on the command line, or a
  # using-declaration, which clang-tidy checks only in the file that it was given.
  if grep -qE '^int main\(|ONECU_WITH_MPI|^ *using [[:alnum:]_:]+;' "$file"; then
    groups[$file]=$file
  else
    folder=$(dirname "$file")
    [[ $folder == src/programs/* ]] || folder=$(cut -d/ -f1,2 <<<"$folder")
    groups[$folder]+=" $file"
  fi
done
# The largest groups go first, so that none is left to run alone at the end.
printf '%s\n' "${groups[@]}" | awk '{ print NF, $0 }' | sort -nr | cut -d' ' -f2- |
  xargs -L 1 -P "$(nproc)" bash -c 'check_group "$@"' check_group
