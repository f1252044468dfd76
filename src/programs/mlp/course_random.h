// gpu-course's random numbers, so that its seed gives the same start and the same batches here.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "models/mlp.h"

namespace onecu {

class CourseRandom {
 public:
  // As srand48(seed) does.
  explicit CourseRandom(uint32_t seed)
      : state_{0x330E, static_cast<uint16_t>(seed), static_cast<uint16_t>(seed >> 16)} {}

  // Uniform within 1 / inputs, drawn input by input. Biases are zero.
  MemoryWeights weights(const MlpWidths& widths) {
    MemoryWeights drawn;
    for (size_t layer = 0; layer + 1 < widths.size(); ++layer) {
      const int64_t in = widths[layer], out = widths[layer + 1];
      std::vector<float> values(in * out);
      for (int64_t i = 0; i < in * out; ++i) {
        values[i % out * in + i / out] = static_cast<float>((2 * erand48(state_) - 1) / in);
      }
      drawn.tensors[mlp_layer_name(layer) + ".weight"] = {std::move(values), {out, in}};
      drawn.tensors[mlp_layer_name(layer) + ".bias"] = {std::vector<float>(out), {out}};
    }
    return drawn;
  }

  void shuffle(std::vector<int32_t>& order) {
    for (size_t i = 0; i + 1 < order.size(); ++i) {
      std::swap(order[i], order[i + nrand48(state_) % (order.size() - i)]);
    }
  }

 private:
  uint16_t state_[3];
};

}  // namespace onecu
