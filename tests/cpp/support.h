// The tables of back ends that every test runs over, and ways to compare results.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "core/clouds.h"
#include "graph/target.h"
#include "ops/affine.h"
#include "ops/points/point_kernel.h"
#include "ops/random.h"

namespace onecu {

class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (device() == Device::kCuda && !gpu_info().usable) GTEST_SKIP() << gpu_info().why_unusable;
  }
  static Device device() { return GetParam(); }
  static Tensor tensor(const std::vector<float>& values, const Shape& shape) {
    return Tensor::from_vector(values, shape, device());
  }
  Tensor random(const Shape& shape) { return uniform(shape, 1, RandomKey(++seed_), device()); }

 private:
  uint64_t seed_ = 0;
};

#define ON_EVERY_DEVICE(Suite)                                                           \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values(Device::kCpu, Device::kCuda), \
                           [](const auto& row) { return to_string(row.param); })

// One way to run a model. kAuto stands for the layers path.
struct Engine {
  const char* name;
  Device device;
  PointKernel kernel;

  bool fused() const { return kernel != PointKernel::kAuto; }
  bool half() const { return precision_of(kernel) == Precision::kFp16; }
  Target target() const { return Target::of(device, {Precision::kFp16, kernel}); }
  double tolerance() const { return half() ? 1e-3 : 1e-5; }
  friend std::ostream& operator<<(std::ostream& out, const Engine& e) { return out << e.name; }
};

inline std::vector<Engine> fused_engines() {
  return {{"cpu", Device::kCpu, PointKernel::kCpu},
          {"wgmma", Device::kCuda, PointKernel::kWgmma},
          {"mma", Device::kCuda, PointKernel::kMma},
          {"wmma", Device::kCuda, PointKernel::kWmma},
          {"fma", Device::kCuda, PointKernel::kFma}};
}

inline std::vector<Engine> all_engines() {
  std::vector<Engine> engines = fused_engines();
  engines.push_back({"cpu_layers", Device::kCpu, PointKernel::kAuto});
  engines.push_back({"cuda_layers", Device::kCuda, PointKernel::kAuto});
  return engines;
}

class EngineTest : public testing::TestWithParam<Engine> {
 protected:
  void SetUp() override {
    const std::vector<PointKernel> kernels = available_kernels(engine().device);
    if (kernels.empty()) GTEST_SKIP() << gpu_info().why_unusable;
    if (engine().fused() && std::count(kernels.begin(), kernels.end(), engine().kernel) == 0) {
      GTEST_SKIP() << "this card and build have no " << engine().name << " kernel";
    }
  }
  static const Engine& engine() { return GetParam(); }
};

#define ON_ENGINES(Suite, engines)                                     \
  INSTANTIATE_TEST_SUITE_P(Engines, Suite, testing::ValuesIn(engines), \
                           [](const auto& row) { return row.param.name; })

// Bounds the relative L2 error by `tolerance`, and the worst element by four times that share of
// the largest. NaN fails.
template <class T>
testing::AssertionResult close_to(const Tensor& actual, const std::vector<T>& expected,
                                  double tolerance) {
  const std::vector<float> values = actual.to_vector();
  if (values.size() != expected.size()) {
    return testing::AssertionFailure() << values.size() << " values, not " << expected.size();
  }
  double error = 0, norm = 0, worst = 0, largest = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const double difference = std::abs(values[i] - static_cast<double>(expected[i]));
    error += difference * difference;
    norm += static_cast<double>(expected[i]) * expected[i];
    worst = std::max(worst, difference);
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  if (std::sqrt(error) <= tolerance * std::sqrt(norm) && worst <= 4 * tolerance * largest) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "relative L2 " << std::sqrt(error / norm) << ", worst "
                                     << worst << " of " << largest << ", allowed " << tolerance;
}

template <class Action>
testing::AssertionResult fails_with(const std::string& part, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string(error.what()).find(part) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

// A chain of layers from widths[0] channels to widths.back().
inline std::vector<Affine> random_affines(const PointMlpWidths& widths, uint64_t seed,
                                          Device device) {
  std::vector<Affine> layers;
  for (size_t i = 1; i < widths.size(); ++i) {
    const RandomKey key = RandomKey(seed).fork(i);
    layers.push_back({kaiming_uniform({widths[i], widths[i - 1]}, key, device),
                      uniform({widths[i]}, 0.5F, key.fork(0), device)});
  }
  return layers;
}

// On the host, inside [-1, 1].
inline Clouds random_clouds(const std::vector<int64_t>& sizes, int64_t channels, uint64_t seed) {
  std::vector<int64_t> offsets(sizes.size() + 1, 0);
  std::partial_sum(sizes.begin(), sizes.end(), offsets.begin() + 1);
  return {uniform({offsets.back(), channels}, 1, RandomKey(seed), Device::kCpu), offsets};
}

}  // namespace onecu
