#!/usr/bin/env bash
# Builds a merged file into a program.
#
# Usage: compile.sh [FILE.cu] [OUTPUT]
#
# With no FILE.cu it builds merged.cu as ./onecu. FILE.cu is built as FILE unless OUTPUT is given.
#
# ONECU_SOURCE the merged file to build in the place of merged.cu
# NVCC         the CUDA compiler; "none" builds for the CPU alone, with CXX (default: c++)
# ONECU_ARCHS  GPU targets, such as "sm_80 compute_70" (default: this machine's card, or each tier)
# HDF5_ROOT    a prefix that holds include/hdf5.h and lib/ (default: searched for)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
merged=${ONECU_SOURCE:-$root/merged.cu}
usage="usage: compile.sh [FILE.cu] [OUTPUT]"

fail() {
  echo "compile.sh: $*" >&2
  exit 1
}

# Sets hdf5_flags. A prefix's libraries are outside the loader's path, so the program records it.
use_hdf5_prefix() {
  [ -f "$1/include/hdf5.h" ] || return 1
  hdf5_flags=("-I$1/include" "-L$1/lib" -Xlinker "-rpath" -Xlinker "$1/lib" -lhdf5)
}

find_hdf5() {
  local folder
  if [ -n "${HDF5_ROOT:-}" ]; then
    use_hdf5_prefix "$HDF5_ROOT" || fail "HDF5_ROOT is $HDF5_ROOT, which has no include/hdf5.h"
    return
  fi
  if pkg-config --exists hdf5 2>/dev/null; then
    read -r -a hdf5_flags <<<"$(pkg-config --cflags-only-I --libs-only-L --libs-only-l hdf5)"
    folder=$(pkg-config --variable=libdir hdf5)
    [ -z "$folder" ] || hdf5_flags+=(-Xlinker -rpath -Xlinker "$folder")
    return
  fi
  for folder in /usr/lib/*/hdf5/serial "${CONDA_PREFIX:-/usr/local}" /usr/local /usr; do
    if use_hdf5_prefix "$folder"; then return; fi
  done
  fail "HDF5 was not found; install libhdf5-dev, or set HDF5_ROOT"
}

case ${1:-} in
  -h | --help) sed -n '2,/^set /s/^# \?//p' "$0" && exit 0 ;;
  -*) fail "$usage" ;;
esac
output=./onecu
if [[ ${1:-} == *.cu ]]; then
  merged=$1 output=${1%.cu}
  [ -f "$merged" ] || fail "$merged does not exist"
  shift
fi
[ $# -le 1 ] || fail "$usage"
output=${1:-$output}
if [ -d "$output" ] || [ ! -w "$(dirname "$output")" ]; then fail "cannot write $output"; fi
[[ $output != *.cu ]] || fail "$output is where the program would be written; $usage"
if [ -s "$output" ] && ! cmp -s -n 4 "$output" <(printf '\177ELF'); then
  fail "$output is not a program, and would be overwritten; choose another name"
fi
if [ -e "$output" ] && [ ! -f "$output" ]; then fail "$output is not a file"; fi
[ -f "$merged" ] || fail "$merged is missing; run: bash merge.sh main"
hdf5_flags=()
if grep -qiE '^# *include *<.*(hdf5|H5Cpp)\.h>' "$merged"; then find_hdf5; fi
if grep -qE '^# *include *<.*H5Cpp\.h>' "$merged"; then hdf5_flags+=(-lhdf5_cpp); fi
# A program's entry file names the other libraries that it links.
read -r -a libraries <<<"$(sed -n 's|^// Libraries: ||p' "$merged")"
standard=c++14
if grep -qx '// Standard: C++17' "$merged"; then standard=c++17; fi

nvcc=${NVCC:-$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v nvcc || echo none)}
if [ "$nvcc" = none ]; then
  ! grep -q '^#define ONECU_NEWEST_ARCH ' <(sed '/^.. =====/q' "$merged") ||
    fail "$merged was merged with --arch, so it needs nvcc; merge it without that for the CPU"
  echo "compile.sh: no nvcc, so the program will run on the CPU only" >&2
  compiler=("${CXX:-c++}" -pthread -x c++)
else
  command -v "$nvcc" >/dev/null || fail "NVCC is $nvcc, which is not a program"
  targets=$(bash "$root/scripts/gencode_flags.sh" "$nvcc")
  read -r -a compiler <<<"$targets"
  compiler=("$nvcc" "${compiler[@]}" --threads 0 -lineinfo -Wno-deprecated-gpu-targets)
  echo "compile.sh: $nvcc $targets" >&2
fi

temporary=$output.tmp$$
trap 'rm -f "$temporary"' EXIT
"${compiler[@]}" -std=$standard -O3 "$merged" -o "$temporary" "${hdf5_flags[@]}" \
  "${libraries[@]/#/-l}" -ldl
mv "$temporary" "$output"
