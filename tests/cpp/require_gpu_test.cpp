// With ONECU_REQUIRE_GPU, which `test.sh --gpu` sets, a skip for want of a GPU is a failure.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "core/device.h"

namespace onecu {
namespace {

class GpuSkipListener : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& test) override {
    if (test.result()->Skipped() && !gpu_info().usable &&
        std::getenv("ONECU_REQUIRE_GPU") != nullptr) {
      ADD_FAILURE() << "skipped, and ONECU_REQUIRE_GPU is set: " << gpu_info().why_unusable;
    }
  }
};

[[gnu::unused]] const bool kListensForGpuSkips = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new GpuSkipListener);
  return true;
}();

// Otherwise the tests of the card's best kernels would skip, as they must on an older card.
TEST(Gpu, TheBuildHasTheKernelsOfItsCard) {
  const GpuInfo& gpu = gpu_info();
  if (!gpu.usable) GTEST_SKIP() << gpu.why_unusable;
  if (std::getenv("ONECU_REQUIRE_GPU") == nullptr)
    GTEST_SKIP() << "any build may be tested without --gpu";
  EXPECT_GE(gpu.code_capability / 10, std::min(gpu.capability / 10, 8));
  EXPECT_EQ(gpu.code_has_wgmma, gpu.capability == 90);
}

}  // namespace
}  // namespace onecu
