// Clouds of the shapes that pruning is tested on.
#pragma once

#include "support.h"

namespace onecu {

// Turns point `row` of a cloud, uniform in [-1, 1], into one of some shape.
struct CloudShape {
  const char* name;
  void (*move)(int64_t row, float* xyz);
};

inline void scale_point(float* xyz, float factor) {
  for (int k = 0; k < 3; ++k) xyz[k] *= factor;
}

inline void onto_sphere(int64_t /*row*/, float* p) {
  scale_point(p, 1 / std::sqrt(p[0] * p[0] + p[1] * p[1] + p[2] * p[2]));
}

const CloudShape kCloudShapes[] = {
    {"noise", [](int64_t, float*) {}},
    {"sphere", onto_sphere},
    {"plane", [](int64_t, float* p) { p[2] = 0.3F * p[0] - p[1]; }},
    {"line", [](int64_t, float* p) { p[1] = 0.5F, p[2] = -p[0]; }},
    {"one point", [](int64_t, float* p) { p[0] = 0.1F, p[1] = -0.7F, p[2] = 0; }},
    {"ties",
     [](int64_t, float* p) {
       for (int k = 0; k < 3; ++k) p[k] = std::round(p[k] * 6) / 6;
     }},
    {"outlier", [](int64_t row, float* p) { scale_point(p, row % 5000 == 77 ? 900 : 1); }},
    {"spikes",
     [](int64_t row, float* p) {
       onto_sphere(row, p);
       scale_point(p, row % 501 == 0 ? 1.03F : 1);
     }},
    {"huge", [](int64_t, float* p) { scale_point(p, 2000); }},
    {"tiny", [](int64_t, float* p) { scale_point(p, 1e-30F); }},
    // Here the points differ by a few roundings of an activation, which only the margins cover.
    {"speck",
     [](int64_t, float* p) {
       for (int k = 0; k < 3; ++k) p[k] = 0.6F + 1e-3F * p[k];
     }},
};

inline Clouds shaped(const CloudShape& shape, const std::vector<int64_t>& sizes, uint64_t seed,
                     int64_t channels = 3) {
  Clouds clouds = random_clouds(sizes, channels, seed);
  for (int64_t row = 0; row < clouds.rows(); ++row) {
    shape.move(row, clouds.points().data() + channels * row);
  }
  return clouds;
}

}  // namespace onecu
