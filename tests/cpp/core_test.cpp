#include <atomic>
#include <set>

#include "core/thread_pool.h"
#include "support.h"

namespace onecu {
namespace {

using Floats = std::vector<float>;
using TensorTest = DeviceTest;

TEST_P(TensorTest, ViewsShareStorageAndClonesDoNot) {
  const Tensor x = tensor({1, 2, 3, 4, 5, 6}, {3, 2});
  const Tensor copy = x.clone();
  x.slice(1, 1).copy_from(tensor({8, 9}, {1, 2}));
  EXPECT_EQ(x.to(Device::kCpu).to_vector(), (Floats{1, 2, 8, 9, 5, 6}));
  EXPECT_EQ(copy.to_vector(), (Floats{1, 2, 3, 4, 5, 6}));
}

TEST_P(TensorTest, Shapes) {
  const Tensor x = random({2, 1, 3});
  EXPECT_EQ(x.squeeze(1).shape(), (Shape{2, 3}));
  EXPECT_EQ(x.squeeze(0).shape(), x.shape());
  EXPECT_EQ(x.unsqueeze(-1).shape(), (Shape{2, 1, 3, 1}));
  EXPECT_EQ(x.unsqueeze(0).shape(), (Shape{1, 2, 1, 3}));
  EXPECT_EQ(x.flatten().shape(), (Shape{6}));
  EXPECT_EQ(x.bytes(), 24U);
  EXPECT_TRUE(fails_with("[2, 1, 3] does not fit [4]", [&] { x.reshape({4}); }));
  EXPECT_TRUE(fails_with("no dimension 3", [&] { x.size(3); }));
  EXPECT_TRUE(fails_with("lie outside", [&] { x.slice(1, 2); }));
}

TEST_P(TensorTest, AViewKeepsItsStorageAlive) {
  const Tensor view = tensor({1, 2, 3}, {3}).slice(1, 2);
  const Tensor other = tensor({7, 7, 7}, {3});
  EXPECT_EQ(view.to_vector(), (Floats{2, 3}));
}

TEST_P(TensorTest, ThePoolStaysBoundedAsSizesGrow) {
  const size_t before = memory_stats(memory_on(device())).peak_reserved_bytes;
  for (int64_t size = 1 << 20; size < 24 << 20; size += size / 8) Tensor({size}, device());
  EXPECT_LE(memory_stats(memory_on(device())).reserved_bytes, 2 * before + (size_t{300} << 20));
}

TEST_P(TensorTest, AReleasedBlockIsReservedButNotUsed) {
  const Memory memory = memory_on(device());
  const size_t before = memory_stats(memory).used_bytes, bytes = size_t{1} << 20;
  {
    const Buffer buffer(bytes, memory);
    EXPECT_GE(memory_stats(memory).used_bytes, before + bytes);
  }
  EXPECT_EQ(memory_stats(memory).used_bytes, before);
  EXPECT_GE(memory_stats(memory).reserved_bytes, before + bytes);
}

ON_EVERY_DEVICE(TensorTest);

TEST(Clouds, PiecesCoverEveryRowOnce) {
  const Clouds clouds = random_clouds({5, 1, 1, 12, 3}, 3, 1);
  for (int64_t max_rows = 1; max_rows < 25; ++max_rows) {
    std::vector<int64_t> sizes(5, 0);
    for_each_piece(clouds, Device::kCpu, max_rows, [&](const Clouds& piece, int64_t first) {
      EXPECT_LE(piece.rows(), max_rows);
      for (int64_t c = 0; c < piece.count(); ++c) sizes[first + c] += piece.size(c);
    });
    EXPECT_EQ(sizes, (std::vector<int64_t>{5, 1, 1, 12, 3}));
  }
}

TEST(Clouds, OffsetsMustRise) {
  const Tensor points({4, 3}, Device::kCpu);
  EXPECT_TRUE(fails_with("offsets must rise", [&] { Clouds(points, {0, 3, 2, 4}); }));
  EXPECT_TRUE(fails_with("offsets must rise", [&] { Clouds(points, {0, 3}); }));
}

TEST(RandomKey, ShuffledIsAPermutation) {
  for (const uint64_t count : {1, 2, 5, 64, 65, 1000}) {
    std::set<uint64_t> seen;
    for (uint64_t i = 0; i < count; ++i) seen.insert(RandomKey(count).shuffled(i, count));
    EXPECT_EQ(seen.size(), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
}

TEST(ThreadPool, RunsEveryTaskOnceEvenWhenNested) {
  std::atomic<int64_t> total{0};
  parallel_for(100, [&](int64_t i) { parallel_for(10, [&](int64_t j) { total += 10 * i + j; }); });
  EXPECT_EQ(total, 999 * 1000 / 2);
}

TEST(ThreadPool, RethrowsTheFirstFailure) {
  EXPECT_TRUE(fails_with(
      "task 7.", [] { parallel_for(1000, [](int64_t i) { require(i < 7, "task ", i, "."); }); }));
}

}  // namespace
}  // namespace onecu
