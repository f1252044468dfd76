// Matrices on the GPU. Like everything that a rung includes, this needs only the CUDA toolkit.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

namespace lessons {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
  }
}

__host__ __device__ constexpr int pieces(int64_t size, int piece) {
  return static_cast<int>((size + piece - 1) / piece);
}

// As much as a thread moves with one instruction.
template <class T>
struct alignas(16) Vector {
  static constexpr int kLength = 16 / sizeof(T);
  T values[kLength];
};

// Row-major. As with cudaMallocPitch, rows start `pitch` elements apart, which aligns them for a
// Vector whatever the width. The gaps hold NaN, so a rung that reads one into a sum is caught.
template <class T>
struct Matrix {
  T* data;
  int rows, columns, pitch;

  __device__ T& operator()(int row, int column) const {
    return data[static_cast<int64_t>(row) * pitch + column];
  }
  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  __device__ T or_zero(int row, int column) const {
    return has(row, column) ? (*this)(row, column) : T(0.0F);
  }

  // For these, `column` is a multiple of the Vector's length.
  __device__ Vector<T>& vector(int row, int column) const {
    return reinterpret_cast<Vector<T>&>((*this)(row, column));
  }
  __device__ Vector<T> vector_if_inside(int row, int column) const {
    uint4 bits = {};
    if (has(row, column)) bits = reinterpret_cast<const uint4&>(vector(row, column));
    return reinterpret_cast<const Vector<T>&>(bits);
  }
  // A step of its own, because it makes the thread wait for the load.
  __device__ Vector<T> without_gap(const Vector<T>& loaded, int column) const {
    uint4 bits = reinterpret_cast<const uint4&>(loaded);
    if (columns - column < Vector<T>::kLength) {
      const int kept = (columns - column) * 8 * static_cast<int>(sizeof(T));
      const auto mask = [&](int bit) { return __funnelshift_lc(~0U, 0, max(kept - bit, 0)); };
      bits = {bits.x & mask(0), bits.y & mask(32), bits.z & mask(64), bits.w & mask(96)};
    }
    return reinterpret_cast<const Vector<T>&>(bits);
  }
  __device__ Vector<T> vector_or_zeros(int row, int column) const {
    return without_gap(vector_if_inside(row, column), column);
  }
  // What hangs over the last column falls in the gap.
  __device__ void store_vector(int row, int column, const Vector<T>& values) const {
    if (has(row, column)) vector(row, column) = values;
  }
};

template <class T, class Function>
__global__ void visit_elements(Matrix<T> matrix, Function function) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i / matrix.columns >= matrix.rows) return;
  const int row = i / matrix.columns, column = i % matrix.columns;
  function(matrix(row, column), row, column);
}

// A Matrix that owns its memory, which starts as NaN.
template <class T>
class OwnedMatrix : public Matrix<T> {
 public:
  OwnedMatrix(int rows, int columns) : Matrix<T>{nullptr, rows, columns, 8 * pieces(columns, 8)} {
    const size_t bytes = sizeof(T) * rows * this->pitch;
    check(cudaMalloc(&this->data, bytes));
    memory_.reset(this->data);
    check(cudaMemset(this->data, 0xFF, bytes));
  }

  // Calls function(element, row, column) on the GPU.
  template <class Function>
  void visit(const Function& function) const {
    const int blocks = pieces(int64_t{this->rows} * this->columns, 256);
    visit_elements<T><<<blocks, 256>>>(*this, function);
    check(cudaGetLastError());
  }

  T first() const {
    T value;
    check(cudaMemcpy(&value, this->data, sizeof(T), cudaMemcpyDeviceToHost));
    return value;
  }

 private:
  std::unique_ptr<void, cudaError_t (*)(void*)> memory_{nullptr, cudaFree};
};

// Uniform in [-1, 1), and a function of its arguments alone.
__device__ inline float noise(int seed, int row, int column) {
  uint64_t bits = (static_cast<uint64_t>(row) << 32 | column) * 4 + seed;
  for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 29) * 0x9E3779B97F4A7C15 + 1;
  return static_cast<int>(bits >> 40) / 8388608.0F - 1;
}

struct FillWithNoise {
  int seed;

  template <class T>
  __device__ void operator()(T& element, int row, int column) const {
    element = T(noise(seed, row, column));
  }
};

template <class Judge>
struct CountWrong {
  Judge is_right;
  unsigned long long* count;

  __device__ void operator()(float value, int row, int column) const {
    if (!is_right(value, row, column)) atomicAdd(count, 1);
  }
};

// How many elements fail is_right(value, row, column).
template <class Judge>
int64_t count_wrong(const OwnedMatrix<float>& result, const Judge& is_right) {
  const OwnedMatrix<unsigned long long> count(1, 1);
  check(cudaMemset(count.data, 0, sizeof(*count.data)));
  result.visit(CountWrong<Judge>{is_right, count.data});
  return count.first();
}

}  // namespace lessons
