// Usage: on_gpu WEIGHTS CLOUDS POINTS
// Runs random clouds that are already on the GPU, on a stream of its own, and times the call.
#include <cuda_runtime.h>
#include <onecu/onecu.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void run(const std::string& weights, int clouds, int points_each) {
  onecu::ModelOptions options;
  options.device = onecu::ModelOptions::Device::kCuda;
  const onecu::Model model(weights, options);

  std::vector<int64_t> offsets{0};
  for (int i = 0; i < clouds; ++i) offsets.push_back(offsets.back() + points_each);
  std::vector<float> points(offsets.back() * model.channels());
  std::mt19937 generator;
  for (float& value : points) value = std::uniform_real_distribution<float>(-0.5F, 0.5F)(generator);

  onecu::CloudBatch batch;
  batch.points = points.data();
  batch.offsets = offsets.data();
  batch.count = clouds;
  batch.channels = model.channels();
  std::vector<float> from_host(clouds * model.classes());
  model.predict(batch, from_host.data());

  float* gpu_points = nullptr;
  float* gpu_logp = nullptr;
  check(cudaMalloc(&gpu_points, sizeof(float) * points.size()));
  check(cudaMalloc(&gpu_logp, sizeof(float) * from_host.size()));
  check(cudaStreamCreate(&batch.stream));
  check(cudaMemcpy(gpu_points, points.data(), sizeof(float) * points.size(), cudaMemcpyDefault));
  batch.points = gpu_points;
  batch.on_gpu = true;

  using Clock = std::chrono::steady_clock;
  std::vector<double> times(2000);
  for (double& microseconds : times) {
    const Clock::time_point start = Clock::now();
    model.predict(batch, gpu_logp);
    check(cudaStreamSynchronize(batch.stream));
    microseconds = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }
  std::sort(times.begin(), times.end());

  std::vector<float> logp(from_host.size());
  check(cudaMemcpy(logp.data(), gpu_logp, sizeof(float) * logp.size(), cudaMemcpyDefault));
  if (logp != from_host) throw std::runtime_error("host and GPU pointers gave different results");
  std::printf("%.1f us a call (median)\n", times[times.size() / 2]);
  check(cudaFree(gpu_points));
  check(cudaFree(gpu_logp));
  check(cudaStreamDestroy(batch.stream));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::runtime_error("usage: on_gpu WEIGHTS CLOUDS POINTS");
    run(argv[1], std::stoi(argv[2]), std::stoi(argv[3]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
