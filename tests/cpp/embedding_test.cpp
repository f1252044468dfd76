// A model inside a host program that forks, has threads, or captures CUDA graphs.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "api/model_options.h"
#include "core/cuda_check.h"
#include "random_weights.h"
#include "support.h"

namespace onecu {
namespace {

const std::vector<int64_t> kRaggedOffsets{0, 300, 301, 1000};

Tensor points_of_seed(uint64_t seed, Device device, int64_t rows = kRaggedOffsets.back()) {
  return uniform({rows, 3}, 1, RandomKey(seed), device);
}

std::vector<float> scores(const Predictor& model, const Tensor& points,
                          const std::vector<int64_t>& offsets = kRaggedOffsets) {
  return model.predict(model.prepare(points, offsets)).to_vector();
}

TEST(Fork, AChildPredictsAfterAndDuringItsParentsCalls) {
  const Predictor model(RandomWeights(tiny_sizes()), Device::kCpu, Precision::kFp32, false);
  const Tensor points = points_of_seed(1, Device::kCpu);
  const std::vector<float> expected = scores(model, points);
  std::atomic<bool> busy{true};
  std::thread caller([&] {
    while (busy) scores(model, points);
  });
  for (int child = 0; child < 40 && !HasFailure(); ++child) {
    if (child == 30) busy = false;
    const pid_t id = fork();
    if (id == 0) {
      alarm(20);  // Ends a child that hangs.
      _exit(scores(model, points) == expected && scores(model, points) == expected ? 0 : 1);
    }
    int status = -1;
    waitpid(id, &status, 0);
    EXPECT_EQ(status, 0) << "child " << child;
  }
  busy = false;
  caller.join();
}

#if ONECU_WITH_CUDA
class GpuEmbedding : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_info().usable) GTEST_SKIP() << gpu_info().why_unusable;
  }
};

// Captures `work` as a host program would: on its own stream, in CUDA's strictest mode.
class HostGraph {
 public:
  template <class Work>
  HostGraph(StreamHandle stream, const Work& work) : stream_(stream) {
    ONECU_CUDA_CALL(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    {
      const StreamScope scope(stream);
      work();
    }
    cudaGraph_t graph = nullptr;
    ONECU_CUDA_CALL(cudaStreamEndCapture(stream, &graph));
    ONECU_CUDA_CALL(cudaGraphInstantiateWithFlags(&executable_, graph, 0));
    ONECU_CUDA_CALL(cudaGraphDestroy(graph));
  }
  ~HostGraph() { cudaGraphExecDestroy(executable_); }

  void replay() const {
    synchronize_all(Device::kCuda);
    ONECU_CUDA_CALL(cudaGraphLaunch(executable_, stream_));
    synchronize_all(Device::kCuda);
  }

 private:
  StreamHandle stream_;
  cudaGraphExec_t executable_ = nullptr;
};

TEST_F(GpuEmbedding, ACapturedCallAnswersForNewPoints) {
  std::vector<int64_t> many{0};  // Enough for pruning, and for heads that are not chained.
  while (many.size() <= 150) many.push_back(many.back() + 3000 + many.size());
  for (const bool fp32 : {false, true}) {
    for (const std::vector<int64_t>& offsets : {kRaggedOffsets, many}) {
      const Predictor model(RandomWeights(ModelSizes{}), Device::kCuda, least_precision(fp32),
                            fp32);
      const Tensor points({offsets.back(), 3}, Device::kCuda);
      const Tensor logp({static_cast<int64_t>(offsets.size()) - 1, 10}, Device::kCuda);
      const Stream stream;
      // There is no call before it, so the capture has to allocate.
      const HostGraph graph(stream.handle(), [&] {
        logp.copy_from_async(model.predict(model.prepare(points, offsets)));
      });
      for (const uint64_t seed : {1, 2, 3}) {
        points.copy_from(points_of_seed(seed, Device::kCuda, offsets.back()));
        const std::vector<float> expected = scores(model, points, offsets);
        {
          const StreamScope scope(stream.handle());
          scores(model, points_of_seed(9, Device::kCuda, 700), {0, 100, 400, 700});
        }
        graph.replay();
        EXPECT_EQ(logp.to_vector(), expected) << offsets.size() - 1 << " clouds, fp32 " << fp32;
      }
    }
  }
}

TEST_F(GpuEmbedding, ACallThatNeedsTheHostIsRefusedInACapture) {
  const Predictor model(RandomWeights(tiny_sizes()), Device::kCuda, Precision::kFp16, false);
  const Tensor points = points_of_seed(1, Device::kCuda);
  const Tensor on_host = points.to(Device::kCpu);
  const Stream stream;
  const HostGraph graph(stream.handle(), [&] {
    EXPECT_TRUE(fails_with("cannot capture", [&] { scores(model, on_host); }));
    EXPECT_TRUE(fails_with("cannot capture",
                           [&] { model.critical_points(model.prepare(points, kRaggedOffsets)); }));
  });
}

TEST_F(GpuEmbedding, ThreadsOnTheirPerThreadStreamsShareNoScratch) {
  const Predictor model(RandomWeights(ModelSizes{}), Device::kCuda, Precision::kFp16, false);
  const auto work = [&](uint64_t seed) {
    const StreamScope scope(cudaStreamPerThread);
    const Tensor points = points_of_seed(seed, Device::kCuda);
    const std::vector<float> expected = scores(model, points.to(Device::kCpu));
    std::vector<Tensor> results(300);
    for (Tensor& result : results) result = model.predict(model.prepare(points, kRaggedOffsets));
    for (const Tensor& result : results) ASSERT_EQ(result.to_vector(), expected);
  };
  std::thread other(work, 1);
  work(2);
  other.join();
}
#endif

}  // namespace
}  // namespace onecu
