// QuickNet's norm file: a title line, the means, a title line, and 1 / standard deviation.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onecu {

struct FeatureNorm {
  std::vector<float> means;
  std::vector<float> multipliers;

  int64_t width() const { return static_cast<int64_t>(means.size()); }
  // Normalises `count` frames in place.
  void apply(float* frames, int64_t count) const;
};

FeatureNorm read_norm_file(const std::string& path, int64_t width);
void write_norm_file(const std::string& path, const FeatureNorm& norm);

}  // namespace onecu
