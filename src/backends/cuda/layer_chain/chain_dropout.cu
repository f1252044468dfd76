#include "backends/cuda/layer_chain/chain_dropout.h"
#include "backends/for_each.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

struct StoreKey {
  RandomKey key;
  RandomKey* to;

  __device__ void operator()(int64_t /*index*/) const { *to = key; }
};

void store_key(RandomKey key, RandomKey* to) { for_each(1, StoreKey{key, to}); }

struct DropPiece {
  Rows z;
  int width;
  float probability;
  const RandomKey* key;
  Rows result;

  __device__ void operator()(int64_t row, int64_t piece) const {
    constexpr uint32_t kHalfNan = 0x7fff;
    const uint4 loaded = *reinterpret_cast<const uint4*>(z.at(row, 8 * piece));
    uint32_t pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    const RandomKey own = *key;
    const int64_t first = row * width + 8 * piece;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      pairs[i / 2] |= own.uniform(first + i) < probability ? kHalfNan << i % 2 * 16 : 0;
    *reinterpret_cast<uint4*>(result.at(row, 8 * piece)) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
};

void drop_values(const Rows& z, int rows, int width, float probability, const RandomKey* key,
                 const Rows& result) {
  for_each_cell(Device::kCuda, rows, z.stride / 8, DropPiece{z, width, probability, key, result});
}

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
