// Counter-based random numbers: a value depends on its key and index alone, so results are the
// same on every back end and for every batch size, and there is no state to save.
#pragma once

#include <cstdint>

#include "core/config.h"

namespace onecu {

class RandomKey {
 public:
  ONECU_HOST_DEVICE explicit RandomKey(uint64_t seed) : state_(scramble(seed + kGoldenRatio)) {}

  // An independent key for each `index`.
  ONECU_HOST_DEVICE RandomKey fork(uint64_t index) const { return RandomKey(bits(index)); }

  // Output `index` of a SplitMix64 generator.
  ONECU_HOST_DEVICE uint64_t bits(uint64_t index) const {
    return scramble(state_ + (index + 1) * kGoldenRatio);
  }

  // In [0, 1).
  ONECU_HOST_DEVICE float uniform(uint64_t index) const {
    return static_cast<float>(bits(index) >> 40) / (1 << 24);
  }

  // Entry `index` of a random order of 0 .. count - 1: a Feistel network over the next power of
  // four, applied again until it lands in range.
  ONECU_HOST_DEVICE uint64_t shuffled(uint64_t index, uint64_t count) const {
    int half_bits = 1;
    while ((uint64_t{1} << (2 * half_bits)) < count) ++half_bits;
    const uint64_t mask = (uint64_t{1} << half_bits) - 1;
    do {
      for (uint64_t round = 0; round < kFeistelRounds; ++round) {
        const uint64_t low = index & mask;
        const uint64_t mixed = (index >> half_bits) ^ (bits(low * kFeistelRounds + round) & mask);
        index = low << half_bits | mixed;
      }
    } while (index >= count);
    return index;
  }

 private:
  static constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  static constexpr uint64_t kFeistelRounds = 6;

  ONECU_HOST_DEVICE static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t state_;
};

}  // namespace onecu
