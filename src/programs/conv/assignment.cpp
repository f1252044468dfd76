#include "programs/conv/assignment.h"

#include <cmath>
#include <cstdlib>

#include "ops/conv2d.h"

namespace onecu {
namespace {

constexpr double kRelativeTolerance = 1e-5;
constexpr double kMostMultiplications = 1e12;  // The sequential side then takes about 20 minutes.

// Calls visit(offset, a, b, c, d) for each element, in order.
template <class Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  const int64_t sizes[] = {shape[0], shape[1], shape[2], shape[3]};
  int64_t offset = 0;
  for (int64_t a = 0; a < sizes[0]; ++a) {
    for (int64_t b = 0; b < sizes[1]; ++b) {
      for (int64_t c = 0; c < sizes[2]; ++c) {
        for (int64_t d = 0; d < sizes[3]; ++d) visit(offset++, a, b, c, d);
      }
    }
  }
}

}  // namespace

Tensor index_sums(const Shape& shape) {
  Tensor sums(shape, Device::kCpu);
  for_each_index(shape, [&](int64_t offset, int64_t a, int64_t b, int64_t c, int64_t d) {
    sums.data()[offset] = static_cast<float>(a + b + c + d);
  });
  return sums;
}

ConvAssignment::ConvAssignment(const std::vector<std::string>& words) {
  require(words.size() == 9, "needs nine sizes: N C K H W R S u v (batch, input and output ",
          "channels, input height and width, filter height and width, and the two strides)");
  const auto size = [&](int place) -> int64_t {
    char* end = nullptr;
    const int64_t value = std::strtoll(words[place].c_str(), &end, 10);
    require(*end == '\0' && value >= 1 && value <= kMostImageElements, "NCKHWRSuv"[place],
            " must be a whole number from 1 to ", kMostImageElements, ", not \"", words[place],
            '"');
    return value;
  };
  input = {size(0), size(1), size(3), size(4)};
  filters = {size(2), size(1), size(5), size(6)};
  sliding.stride = {size(7), size(8)};
  output = conv2d_shape(input, filters, sliding);
  const double multiplications = static_cast<double>(output.elements()) * filters.product(1, 4);
  require(multiplications <= kMostMultiplications, "these sizes need ", multiplications,
          " multiplications, and the sequential side takes at most ", kMostMultiplications);
}

std::string ConvAssignment::heading() const {
  return concat("N = ", input[0], ", C = ", input[1], ", K = ", filters[0], ", H = ", input[2],
                ", W = ", input[3], ", R = ", filters[2], ", S = ", filters[3],
                ", u = ", sliding.stride.height, ", v = ", sliding.stride.width,
                ", P = ", output[2], ", Q = ", output[3], " ");
}

void ConvAssignment::convolve_sequentially(const Tensor& x, const Tensor& weight,
                                           const Tensor& y) const {
  const int64_t channels = input[1], height = input[2], width = input[3];
  const int64_t rows = filters[2], columns = filters[3];
  for_each_index(output, [&](int64_t offset, int64_t n, int64_t k, int64_t p, int64_t q) {
    const float* corner = x.data() + (n * channels * height + p * sliding.stride.height) * width +
                          q * sliding.stride.width;
    const float* tap = weight.data() + k * channels * rows * columns;
    float sum = 0;
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t s = 0; s < columns; ++s) sum += corner[(c * height + r) * width + s] * *tap++;
      }
    }
    y.data()[offset] = sum;
  });
}

// With t = c + r + s and a = n + p u + q v, an output is the sum of (a + t)(k + t) over the taps,
// which expands into sums of t and of t squared.
double ConvAssignment::first_mismatch(const Tensor& y) const {
  double taps = 0, sum = 0, squares = 0;
  for_each_index(filters.resized(0, 1), [&](int64_t, int64_t, int64_t c, int64_t r, int64_t s) {
    const auto t = static_cast<double>(c + r + s);
    taps += 1, sum += t, squares += t * t;
  });
  double first = 0;
  for_each_index(output, [&](int64_t offset, int64_t n, int64_t k, int64_t p, int64_t q) {
    const auto a = static_cast<double>(n + p * sliding.stride.height + q * sliding.stride.width);
    const double exact = a * k * taps + (a + k) * sum + squares;
    const double difference = std::abs(y.data()[offset] - exact);
    if (first == 0 && !(difference <= kRelativeTolerance * exact)) first = difference;
  });
  return first;
}

}  // namespace onecu
