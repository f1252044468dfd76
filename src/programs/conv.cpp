// The convolution assignment: a sequential and a parallel side, on inputs made from their indices.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "cli/default_device.h"
#include "cli/stopwatch.h"
#include "ops/conv2d.h"
#include "programs/conv/assignment.h"

namespace onecu {
namespace {

constexpr int kMismatchStatus = 2;
constexpr int kFailureStatus = 255;

template <class Work>
double milliseconds_of(const Work& work) {
  const Stopwatch clock;
  work();
  return 1e3 * clock.seconds();
}

struct ParallelRun {
  Tensor output;  // On the host.
  double milliseconds;
};

// A first launch also loads code and allocates, so the time is the median of later bursts.
ParallelRun run_parallel(const Tensor& input, const Tensor& filters, const Sliding& sliding) {
  const Device device = default_device();
  const Tensor x = input.to(device), weight = filters.to(device);
  const Tensor output = conv2d(x, weight, {}, sliding).to(Device::kCpu);
  const auto burst = [&](int launches) {
    const auto work = [&] {
      for (int i = 0; i < launches; ++i) conv2d(x, weight, {}, sliding);
      synchronize(device);
    };
    return milliseconds_of(work) / launches;
  };
  constexpr double kBurstMilliseconds = 20;
  const int launches = 1 + static_cast<int>(std::min(49.0, kBurstMilliseconds / burst(1)));
  std::vector<double> times(5);
  for (double& time : times) time = burst(launches);
  std::sort(times.begin(), times.end());
  return {output, times[times.size() / 2]};
}

[[noreturn]] void end_on_failure(const std::string& message) {
  std::fprintf(stderr, "ERROR!!!:%s\n", message.c_str());
  std::exit(kFailureStatus);
}

void run_assignment(const std::vector<std::string>& words) {
  const ConvAssignment assignment(words);
  std::printf("%s\n", assignment.heading().c_str());
  std::fflush(stdout);
  note_if_no_gpu();

  Tensor input, filters;
  ParallelRun parallel{};
  try {
    input = index_sums(assignment.input);
    filters = index_sums(assignment.filters);
    parallel = run_parallel(input, filters, assignment.sliding);
  } catch (const Error& error) {
    end_on_failure(error.what());
  }
  const double difference = assignment.first_mismatch(parallel.output);
  if (difference != 0) {
    std::printf("%f \nOutputs do not match!!!\n", difference);
    std::exit(kMismatchStatus);
  }
  const double sequential =
      milliseconds_of([&] { assignment.convolve_sequentially(input, filters, parallel.output); });
  std::printf("Sequential time = %f, Parallel time = %f, Speedup = %f\n", sequential,
              parallel.milliseconds, sequential / parallel.milliseconds);
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_main(argc, argv, onecu::run_assignment); }
