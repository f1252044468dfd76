#!/usr/bin/env bash
# Merges one program and the part of src/ that it reaches into a single CUDA file.
#
# Usage: merge.sh PROGRAM [OUTPUT]
#
# Starts at src/programs/PROGRAM.cpp, inlines quoted includes, and appends the x.cpp and x.cu that
# lie beside each x.h it meets. OUTPUT defaults to merged.cu beside this script.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

usage() {
  local entry programs=
  for entry in "$root"/src/programs/*.cpp; do programs+=" $(basename "$entry" .cpp)"; done
  echo "usage: merge.sh PROGRAM [OUTPUT], where PROGRAM is one of:$programs"
}

case ${1:-} in -h | --help) usage && exit 0 ;; esac
if [ $# -lt 1 ] || [ $# -gt 2 ] || [[ $1 == */* ]] || [ ! -f "$root/src/programs/$1.cpp" ]; then
  usage >&2
  exit 2
fi
output=${2:-$root/merged.cu}
if [ -d "$output" ] || [ ! -w "$(dirname "$output")" ]; then
  echo "merge.sh: cannot write $output" >&2
  exit 1
fi

# POSIX awk, in which a function's extra parameters are its local variables.
read -r -d '' merger <<'AWK' || true
function fail(message) {
  print "merge.sh: " message | "cat 1>&2"
  exit 1
}

function normalized(path) {
  while (sub(/\/\.?\//, "/", path) || sub(/[^\/]*[^\/.]\/\.\.\//, "", path)) continue
  return path
}

# Returns `line` without its comments. `closer` carries an open block comment or raw string over
# to the next line: it holds the text that will end it.
function strip_comments(line,    code, token, end) {
  while (line != "") {
    if (closer != "") {
      if (!(end = index(line, closer))) return code
      line = substr(line, end + length(closer))
      code = code (closer == "*/" ? " " : "\"\"")
      closer = ""
    } else if (match(line, /\/[\/*]|R"[^ ()]*\(|"([^"\\]|\\.)*"|[0-9]('[0-9A-Fa-f]+)+|'([^'\\]|\\.)*'/)) {
      code = code substr(line, 1, RSTART - 1)
      token = substr(line, RSTART, RLENGTH)
      line = substr(line, RSTART + RLENGTH)
      if (token == "//") return code
      if (token == "/*") closer = "*/"
      else if (token ~ /^R/) closer = ")" substr(token, 3, length(token) - 3) "\""
      else code = code token
    } else {
      return code line
    }
  }
  return code
}

# Splits a file into logical lines and notes the directive on each. Returns 0 if it is missing.
function load(path,    status, line, n, code, began_in) {
  if (path in line_count) return 1
  closer = ""
  while ((status = (getline line < path)) > 0) {
    sub(/\r$/, "", line)
    if (!n && index(line, "\357\273\277") == 1) line = substr(line, 4)
    text[path, ++n] = line
    if (sub(/\\$/, "", line) && closer !~ /^\)/) {
      code = code line
      continued[path, n + 1] = 1
      continue
    }
    began_in = closer
    code = strip_comments(code line)
    if (sub(/^[ \t]*#[ \t]*/, "", code)) note_directive(path, n, code, began_in)
    code = ""
  }
  close(path)
  if (status < 0) return 0
  line_count[path] = n
  return 1
}

# Files a directive under its first physical line.
function note_directive(path, last, code, began_in,    n) {
  for (n = last; (path, n) in continued; n--) continue
  gsub(/[ \t]+/, " ", code)
  sub(/ $/, "", code)
  directive[path, n] = code
  last_line[path, n] = last
  comment_before[path, n] = began_in == "*/"
  comment_after[path, n] = closer == "*/"
  if (code == "pragma once") once[path] = 1
}

# Two branches get the same name only if one is taken whenever the other is: they test the same
# unchanged constants. That keeps a header from being repeated under every `#if ONECU_WITH_CUDA`.
function branch_name(code,    name, word) {
  name = code
  sub(/^[a-z]+/, "", code)
  while (match(code, /[A-Za-z_][A-Za-z0-9_]*/)) {
    word = substr(code, RSTART, RLENGTH)
    code = substr(code, RSTART + RLENGTH)
    if (word == "defined" || word ~ /^__CUDA/) continue
    if (!(word in changes) || word in computed) return "#" (++unique_branches)
    name = name " " changes[word]
  }
  return name
}

# Whether an earlier copy of a header is certain to be in force here.
function already_inlined(path,    copy) {
  for (copy = 1; copy <= copies[path]; copy++) {
    if (index(context[depth], copy_context[path, copy]) == 1) return 1
  }
  return 0
}

function enqueue(path) {
  if (path in queued || !load(path)) return
  queued[path] = 1
  if (path ~ /\.cu$/) cuda_sources[++cuda_count] = path
  else host_sources[++host_count] = path
}

# Returns whether it printed anything.
function include(from, n, code,    where, name, path, stem, guard) {
  where = from ":" n ": "
  if (!match(code, /"[^"]+"/)) fail(where "cannot follow a computed include")
  name = substr(code, RSTART + 1, RLENGTH - 2)
  path = from
  sub(/[^\/]*$/, "", path)
  if (!load(path = normalized(path name)) && !load(path = normalized("src/" name))) {
    fail(where "cannot find \"" name "\"")
  }
  stem = path
  if (sub(/\.(h|hpp|cuh)$/, "", stem)) {
    enqueue(stem ".cpp")
    enqueue(stem ".cu")
  }
  if (path in once) {
    if (already_inlined(path)) return 0
    if (!copies[path]++) header_number[path] = ++header_count
    copy_context[path, copies[path]] = context[depth]
    if (depth || copies[path] > 1) guard = "ONECU_MERGED_" header_number[path]
  } else if (path in active) {
    fail(where path " includes itself; give it #pragma once")
  }
  if (guard) print "#ifndef " guard "\n#define " guard
  emit(path, 0)
  if (guard) print "#endif  // " guard
  return 1
}

function track_conditionals(path, n, code) {
  if (code ~ /^if/) {
    branch[++depth] = branch_name(code)
  } else if (!depth) {
    fail(path ":" n ": #" code " without #if")
  } else if (code ~ /^endif/) {
    depth--
    return
  } else {
    branch[depth] = branch[depth] ";" branch_name(code)
  }
  context[depth] = context[depth - 1] branch[depth] "\n"
}

# Returns the macro's name.
function track_macro(code,    name) {
  sub(/^[a-z]+ /, "", code)
  match(code, /^[A-Za-z0-9_]+/)
  name = substr(code, 1, RLENGTH)
  changes[name]++
  if (substr(code, RLENGTH + 1) ~ /[A-Za-z_]/) computed[name] = 1
  return name
}

# The macros of a source file end with it, as they do when it is compiled alone.
function emit(path, is_source,    n, code, marked, saved, saved_count) {
  active[path] = 1
  for (n = 1; n <= line_count[path]; n++) {
    code = (path, n) in directive ? directive[path, n] : ""
    if (code ~ /__has_include ?\( ?"/) fail(path ":" n ": cannot follow __has_include(\"...\")")
    if (code == "pragma once" || code ~ /^include( ?"| [A-Za-z_])/) {
      if (comment_before[path, n]) print "*/"
      if (code != "pragma once" && include(path, n, code)) marked = 0
      if (comment_after[path, n]) print "/*"
      n = last_line[path, n]
      continue
    }
    if (!marked && text[path, n] == "") continue
    if (!marked++) print "\n// ===== " path " ====="
    if (code ~ /^(if|el|endif)/) track_conditionals(path, n, code)
    if (code ~ /^(define|undef) /) {
      code = track_macro(code)
      if (is_source) print "#pragma push_macro(\"" (saved[++saved_count] = code) "\")"
    }
    print text[path, n]
  }
  for (; saved_count; saved_count--) {
    print "#pragma pop_macro(\"" saved[saved_count] "\")"
    changes[saved[saved_count]]++
  }
  delete active[path]
}

BEGIN {
  depth = 0
  context[0] = "\n"
  print "// Generated by `bash merge.sh " program "`. Edit the files under src/, not this one."
  print "// SPDX-License-Identifier: MIT"
  enqueue("src/programs/" program ".cpp")
  # A .cu file can reach a header with a .cpp companion, so the sections may alternate.
  while (host_done < host_count || cuda_done < cuda_count) {
    while (host_done < host_count) emit(host_sources[++host_done], 1)
    if (cuda_done == cuda_count) continue
    print "\n#ifdef __CUDACC__"
    track_conditionals("", 0, "ifdef __CUDACC__")
    while (cuda_done < cuda_count) emit(cuda_sources[++cuda_done], 1)
    track_conditionals("", 0, "endif")
    print "\n#endif  // __CUDACC__"
  }
}
AWK

temporary=$output.tmp$$
trap 'rm -f "$temporary"' EXIT
(cd "$root" && LC_ALL=C awk -v program="$1" "$merger") >"$temporary"
mv "$temporary" "$output"
