#include "graph/gradient_exchange.h"

#include <algorithm>

#include "core/side_stream.h"
#include "ops/unary.h"

namespace onecu {
namespace {

// Each all-reduce has a fixed cost, so a bucket holds at least this share of the gradients.
constexpr int64_t kMostBuckets = 6;

}  // namespace

void GradientExchange::complete_from(int64_t first) {
  if (!ranks_.joined() || first == 0 || first >= announced_) return;
  announced_ = first;
  const size_t slot = std::find(starts_.begin(), starts_.end(), first) - starts_.begin();
  if (slot == starts_.size()) {
    const int64_t end = starts_.empty() ? gradients_.elements() : starts_.back();
    if ((end - first) * kMostBuckets < gradients_.elements()) return;
    starts_.push_back(first);
  }
  // Weights' gradients are work of the side stream, which this then follows.
  on_side_stream({}, [&] { start_bucket(slot); });
}

void GradientExchange::finish(bool mean) {
  if (!ranks_.joined()) return;
  announced_ = gradients_.elements();
  if (starts_.empty() || starts_.back() != 0) starts_.push_back(0);
  start_bucket(starts_.size() - 1);
  for (size_t slot = 0; slot < starts_.size(); ++slot) ranks_.finish_sum(static_cast<int>(slot));
  if (mean) scale_(gradients_, 1.0F / ranks_.count());
}

void GradientExchange::start_bucket(size_t slot) {
  const int64_t end = slot == 0 ? gradients_.elements() : starts_[slot - 1];
  ranks_.start_sum(static_cast<int>(slot), gradients_.slice(starts_[slot], end - starts_[slot]));
}

}  // namespace onecu
