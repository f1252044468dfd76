#!/usr/bin/env bash
# Prints nvcc's -gencode flags for this machine. compile.sh and CMake both use it.
#
# Usage: gencode_flags.sh NVCC
#
# ONECU_ARCHS replaces the choice with a list such as "sm_80 sm_90 compute_70": sm_NN is machine
# code for that card, and compute_NN is PTX, which the driver compiles for that card or a newer one.
set -euo pipefail

fail() {
  echo "onecu: $*" >&2
  exit 1
}

nvcc=${1:?usage: gencode_flags.sh NVCC}
supported=$("$nvcc" --list-gpu-arch | sed -n 's/^compute_\([0-9]*\)$/\1/p' | sort -n)
[ -n "$supported" ] || fail "$nvcc lists no GPU architectures; CUDA 12 or newer is needed"

# Machine code where nvcc knows the card, else the newest PTX that the card can run.
target_for_card() {
  local newest
  newest=$(awk -v card="$1" '$1 <= card { newest = $1 } END { print newest }' <<<"$supported")
  [ -n "$newest" ] || fail "$nvcc is too new for this card (sm_$1); set NVCC to an older one"
  if [ "$newest" = "$1" ]; then echo "sm_$1"; else echo "compute_$newest"; fi
}

targets=${ONECU_ARCHS:-}
if [ -z "$targets" ]; then
  cards=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    sed -n 's/^\([0-9][0-9]*\)\.\([0-9]\)$/\1\2/p' | sort -nu) || cards=
  for card in $cards; do targets+=" $(target_for_card "$card")"; done
fi
if [ -z "$targets" ]; then
  # No card to ask. Machine code also runs on the later cards of its generation, so the first target
  # of each generation up to Hopper gives every tier its own kernels. Newer cards compile the PTX.
  targets="$(awk '$1 < 100 && !seen[int($1 / 10)]++ { print "sm_" $1 }' <<<"$supported") compute_80"
fi

flags=()
for target in ${targets//[,;]/ }; do
  [[ $target =~ ^(sm|compute)_[0-9]+[af]?$ ]] ||
    fail "ONECU_ARCHS: '$target' is neither sm_NN nor compute_NN"
  # The wgmma instructions exist only in the "a" variant.
  [ "$target" != sm_90 ] || target=sm_90a
  flags+=("-gencode=arch=compute_${target#*_},code=$target")
done
echo "${flags[*]}"
