// BPtrain's random numbers, so that a seed gives the start and the order that it gave there.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

namespace onecu {

class Rand48 {
 public:
  // As srand48(seed) does.
  explicit Rand48(int64_t seed)
      : state_{0x330E, static_cast<uint16_t>(seed), static_cast<uint16_t>(seed >> 16)} {}

  std::vector<float> uniform(int64_t count, float low, float high) {
    std::vector<float> values(count);
    for (float& value : values) value = low + erand48(state_) * (high - low);
    return values;
  }

  std::vector<int64_t> permutation(int64_t count) {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t left = count; left > 1; --left)
      std::swap(order[nrand48(state_) % left], order[left - 1]);
    return order;
  }

 private:
  uint16_t state_[3];
};

}  // namespace onecu
