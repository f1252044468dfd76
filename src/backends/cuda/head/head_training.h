// The products of a head in a training step, where a row is a cloud and the rows are few. One
// launch has a product and the BatchNorm that follows it in that direction. They need sm_90.
#pragma once

namespace onecu {
namespace cuda {

constexpr int kMostHeadTrainingRows = 128;

// sums[row, n] = the sum over k of input[row, k] * weight[n * column_stride + k * depth_stride].
// The weight must be older than the last kernel on the stream.
struct HeadProduct {
  const float *input, *weight;
  int rows, columns, depth;
  int column_stride, depth_stride;
  float* result;  // [rows, columns]
};

// A BatchNorm with the batch's statistics, and its ReLU. The forward pass writes the last three.
struct HeadNorm {
  const float *gamma, *beta;
  float *running_mean, *running_variance;
  float eps, momentum;
  float *x, *y;       // [rows, columns]: before and after.
  float* statistics;  // [2, columns]: the mean, and one over the deviation.
};

// result = sums + bias + addend. Both are [columns], and may be null.
void head_product(const HeadProduct& product, const float* bias, const float* addend);

// norm.x = sums + bias. The product's own result is not used.
void head_product_then_norm(const HeadProduct& product, const float* bias, const HeadNorm& norm);

// The sums are the gradient at norm.y, and the result is that at norm.x.
void head_product_then_norm_backward(const HeadProduct& product, const HeadNorm& norm,
                                     float* gamma_gradient, float* beta_gradient);

}  // namespace cuda
}  // namespace onecu
