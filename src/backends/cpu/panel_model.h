// The linear model of tile_bounds.h for one panel of points, fitted by least squares.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/panel_product.h"

namespace onecu {
namespace cpu {

class PanelModel {
 public:
  static constexpr int kRows = 4;

  PanelModel(int64_t channels, int64_t width);

  // `points` is [48][channels], and `panel` is their h, as [width][48].
  void fit(const float* points, const float* panel);

  // m0, m1, m2 or m3.
  const float* row(int k) const { return rows_.data() + k * width_; }
  // At least the length of every r, plus a margin for the roundings of r, of w.h and of the model's
  // products. It may be infinite or NaN.
  float residual() const { return residual_; }
  // About the greatest length that an h can have.
  float length() const { return length_; }

 private:
  void find_directions(const float* points);
  void fit_rows(const float* panel);
  void measure(const float* panel);

  int64_t channels_, width_;
  std::vector<float> centred_;  // [channels][48]
  // The points' positions along three orthogonal directions, each with a mean of zero.
  float along_[3][kPanelColumns] = {};
  float places_[3][kPanelColumns] = {};
  std::vector<float> rows_;
  float residual_ = 0, length_ = 0;
};

}  // namespace cpu
}  // namespace onecu
