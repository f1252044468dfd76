// The start of a layer chain: its input is put together in fp16, and its gradient is taken apart.
#pragma once

#include "backends/cuda/layer_chain/chain_args.h"
#include "backends/search_args.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

// Some columns of the input. Row r is row r of `values`; with `rows`, row rows[r] of it, less row
// r / count of any `centres`; and with `weights` too, the weighted sum of `count` such rows.
// Without values, it has a 1 in the column of its cloud.
struct InputColumns {
  const float* values;
  const int32_t* rows;
  const float *weights, *centres;
  int count;
  int first, width;  // `first` is a multiple of 8.
};

struct InputPacking {
  InputColumns parts[kMostParts];  // Unused ones have a width of 0.
  CloudRows clouds;
  int rows;
  Rows x;               // Gets each column less its centre, which is the mean of a few rows,
  ActivationMap* maps;  // and these get the centres.
};

void pack_input(const InputPacking& packing);

// A row map turned round: source row s is read by counts[s] entries, which are listed from
// entries[starts[s]] on, in any order. `counts` has one more element, as scratch space.
struct Readers {
  int32_t *counts, *starts, *entries;
  int sources, clouds;
};

void list_readers(const int32_t* rows, int entries, const Readers& readers);

// The gradient at the part's values, from that at the input, which is stored times *scale. The
// weights must lie between 0 and 1. Sums are taken as integers, so their order does not matter.
void unpack_gradient(const Rows& dx, const float* scale, const InputColumns& part, int rows,
                     const Readers& readers, float* result);

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
