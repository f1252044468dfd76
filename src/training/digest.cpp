#include "training/digest.h"

#include <cstring>
#include <vector>

#include "core/random.h"
#include "core/thread_pool.h"

namespace onecu {
namespace {

// FNV-1a, a float at a time.
uint64_t hash_floats(const float* values, int64_t count) {
  uint64_t hash = 0xcbf29ce484222325;
  for (int64_t i = 0; i < count; ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, values + i, sizeof(bits));
    hash = (hash ^ bits) * 0x100000001b3;
  }
  return hash;
}

std::string join_hashes(const std::vector<uint64_t>& hashes) {
  uint64_t joined = 0;
  for (const uint64_t hash : hashes) joined = RandomKey(joined).bits(hash);
  return concat(std::hex, joined);
}

}  // namespace

std::string digest(const Clouds& clouds, const std::vector<int32_t>& labels) {
  std::vector<uint64_t> hashes(labels.size());
  parallel_for(clouds.count(), [&](int64_t cloud) {
    const Tensor points = clouds.slice(cloud, 1).points();
    hashes[cloud] = hash_floats(points.data(), points.elements()) + labels[cloud];
  });
  return concat(clouds.count(), " clouds of ", clouds.rows(), " points, digest ",
                join_hashes(hashes));
}

std::string digest(const MemoryWeights& weights) {
  std::vector<uint64_t> hashes;
  hashes.reserve(weights.tensors.size());
  for (const auto& tensor : weights.tensors) {
    const std::vector<float>& values = tensor.second.values;
    hashes.push_back(hash_floats(values.data(), static_cast<int64_t>(values.size())));
  }
  return "digest " + join_hashes(hashes);
}

}  // namespace onecu
