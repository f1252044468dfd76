#include "core/ranks.h"

#include <numeric>
#include <vector>

#include "core/random.h"

namespace onecu {

Ranks& Ranks::alone() {
  static Ranks ranks;
  return ranks;
}

Ranks::Share Ranks::share_of(int64_t total) const {
  const int64_t first = total * rank_ / count_;
  return {first, total * (rank_ + 1) / count_ - first};
}

void Ranks::sum(const Tensor& values) {
  constexpr int kOwnSlot = -1;
  start_sum(kOwnSlot, values);
  finish_sum(kOwnSlot);
}

// Each rank's value travels as two floats, in places of its own.
double Ranks::sum(double value) {
  if (!joined_) return value;
  std::vector<float> parts(2 * count_);
  parts[2 * rank_] = static_cast<float>(value);
  parts[2 * rank_ + 1] = static_cast<float>(value - parts[2 * rank_]);
  sum(Tensor::borrow(parts.data(), {2 * count_}, Memory::kHost));
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

void Ranks::require_same(const std::string& text, const char* what) {
  RandomKey key(0);
  for (const char letter : text) key = key.fork(letter);
  const auto hash = static_cast<double>(key.bits(0) >> 32);
  require(sum(hash) == hash * count_, "the ranks differ in their ", what,
          "; give each the same files, flags and kind of device");
}

}  // namespace onecu
