// Seeded PointNet weights of any widths, with BatchNorm scales that are negative and zero too.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "core/weights.h"
#include "layers/recorder.h"
#include "ops/random.h"

namespace onecu {

struct ModelSizes {
  int64_t channels = 3;
  std::vector<int64_t> points{64, 128, 1024};
  std::vector<int64_t> head{512, 256};
  int64_t classes = 10;
  bool feature_transform = true;
};

inline ModelSizes tiny_sizes() { return {3, {8, 16, 24}, {16, 8}, 4, true}; }

class RandomWeights : public MemoryWeights {
 public:
  explicit RandomWeights(const ModelSizes& sizes) : sizes_(sizes) {
    add_points("feat", sizes.channels);
    add_head("", 1, sizes.classes, 1);
    add_points("feat.stn", sizes.channels);
    add_head("feat.stn", 4, 9, 0.1F);
    if (!sizes.feature_transform) return;
    add_points("feat.fstn", sizes.points[0]);
    add_head("feat.fstn", 4, sizes.points[0] * sizes.points[0], 0.03F);
  }

 protected:
  RandomWeights() = default;

  std::vector<float>& add(const std::string& name, int64_t count, float centre, float bound) {
    std::vector<float>& values = tensors[name].values;
    values = uniform({count}, bound, RandomKey(tensors.size()), Device::kCpu).to_vector();
    for (float& value : values) value += centre;
    return values;
  }

  void add_linear(const std::string& name, int64_t in, int64_t out, float gain) {
    add(name + ".weight", in * out, 0, gain * std::sqrt(6.0F / static_cast<float>(in)));
    add(name + ".bias", out, 0, gain * 0.2F);
  }

  void add_norm(const std::string& name, int64_t width) {
    std::vector<float>& scales = add(name + ".weight", width, 1, 0.3F);
    for (int64_t i = 2; i < width; i += 5) scales[i] = -scales[i];
    scales[1] = 0;
    add(name + ".bias", width, 0, 0.3F);
    add(name + ".running_mean", width, 0, 0.3F);
    add(name + ".running_var", width, 1.5F, 0.5F);
  }

  void add_points(const std::string& prefix, int64_t in) {
    for (int i = 0; i < 3; in = sizes_.points[i++]) {
      add_linear(concat(prefix, ".conv", i + 1), in, sizes_.points[i], 1);
      add_norm(concat(prefix, ".bn", i + 1), sizes_.points[i]);
    }
  }

  void add_head(const std::string& prefix, int first_norm, int64_t out, float last_gain) {
    int64_t in = sizes_.points[2];
    for (int i = 0; i < 2; in = sizes_.head[i++]) {
      add_linear(child_name(prefix, concat("fc", i + 1)), in, sizes_.head[i], 1);
      add_norm(child_name(prefix, concat("bn", first_norm + i)), sizes_.head[i]);
    }
    add_linear(child_name(prefix, "fc3"), in, out, last_gain);
  }

  ModelSizes sizes_;
};

}  // namespace onecu
