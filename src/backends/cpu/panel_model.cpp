#include "backends/cpu/panel_model.h"

#include <algorithm>
#include <cmath>

namespace onecu {
namespace cpu {
namespace {

// Over a panel's points. The partial sums let the compiler use vectors.
float panel_dot(const float* a, const float* b) {
  constexpr int kLanes = 4;
  float sums[kLanes] = {};
  for (int i = 0; i < kPanelColumns; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace

PanelModel::PanelModel(int64_t channels, int64_t width)
    : channels_(channels),
      width_(width),
      centred_(channels * kPanelColumns),
      rows_(kRows * width) {}

void PanelModel::fit(const float* points, const float* panel) {
  find_directions(points);
  fit_rows(panel);
  measure(panel);
}

// Gram-Schmidt, which takes the channel that still varies most each time.
void PanelModel::find_directions(const float* points) {
  for (int64_t c = 0; c < channels_; ++c) {
    float* values = centred_.data() + c * kPanelColumns;
    float sum = 0;
    for (int i = 0; i < kPanelColumns; ++i)
      sum += values[i] = points[i * channels_ + c] - points[c];
    for (int i = 0; i < kPanelColumns; ++i) values[i] -= sum / kPanelColumns;
  }
  // What is left below this is rounding, and is not orthogonal to the earlier directions.
  float least = 1e-30F;
  for (float* along : along_) {
    float widest = least;
    std::fill_n(along, kPanelColumns, 0.0F);
    for (int64_t c = 0; c < channels_; ++c) {
      const float* values = centred_.data() + c * kPanelColumns;
      const float squares = panel_dot(values, values);
      if (squares > widest) widest = squares, std::copy_n(values, kPanelColumns, along);
    }
    least = std::max(least, 1e-6F * widest);
    for (int64_t c = 0; c < channels_; ++c) {
      float* values = centred_.data() + c * kPanelColumns;
      const float slope = panel_dot(values, along) / widest;
      for (int i = 0; i < kPanelColumns; ++i) values[i] -= slope * along[i];
    }
  }
}

void PanelModel::fit_rows(const float* panel) {
  // Row k of the model is a sum of the points' h, with these weights.
  float weights[kRows][kPanelColumns] = {};
  std::fill_n(weights[0], kPanelColumns, 1.0F / kPanelColumns);
  for (int k = 0; k < 3; ++k) {
    const float* along = along_[k];
    const auto ends = std::minmax_element(along, along + kPanelColumns);
    const float reach = (*ends.second - *ends.first) / 2, middle = *ends.first + reach;
    std::fill_n(places_[k], kPanelColumns, 0.0F);
    if (!(reach > 0)) continue;
    const float squares = panel_dot(along, along);
    for (int i = 0; i < kPanelColumns; ++i) {
      places_[k][i] = std::min(std::max((along[i] - middle) / reach, -1.0F), 1.0F);
      weights[k + 1][i] = along[i] / squares * reach;
      weights[0][i] += along[i] / squares * middle;
    }
  }
  for (int64_t j = 0; j < width_; ++j) {
    for (int k = 0; k < kRows; ++k) {
      rows_[k * width_ + j] = panel_dot(weights[k], panel + j * kPanelColumns);
    }
  }
}

void PanelModel::measure(const float* panel) {
  float squares[kPanelColumns] = {}, row_squares[kRows] = {};
  for (int64_t j = 0; j < width_; ++j) {
    const float m[kRows] = {row(0)[j], row(1)[j], row(2)[j], row(3)[j]};
    const float* h = panel + j * kPanelColumns;
    for (int i = 0; i < kPanelColumns; ++i) {
      const float r =
          h[i] - m[0] - places_[0][i] * m[1] - places_[1][i] * m[2] - places_[2][i] * m[3];
      squares[i] += r * r;
    }
    for (int k = 0; k < kRows; ++k) row_squares[k] += m[k] * m[k];
  }
  constexpr float kUnderflow = 1e-16F;  // More than a length can lose to squares that underflow.
  float longest = 0;
  for (const float sum : squares) longest = sum > longest || std::isnan(sum) ? sum : longest;
  longest = std::sqrt(longest) + kUnderflow;
  length_ = longest;
  for (const float sum : row_squares) length_ += std::sqrt(sum);
  // A sum of n products is off by at most n / 2^24 of |w| times the other vector's length. There
  // are two such errors, a smaller one in the lengths, and a few single roundings.
  residual_ = longest + length_ * static_cast<float>(width_ + 16) / (1 << 22);
}

}  // namespace cpu
}  // namespace onecu
