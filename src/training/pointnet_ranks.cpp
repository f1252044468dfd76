#include "training/pointnet_ranks.h"

#include <algorithm>

#include "ops/fill.h"
#include "ops/training/tally.h"
#include "ops/unary.h"

namespace onecu {

int64_t clouds_per_rank(const Ranks& ranks, int64_t batch) {
  require(ranks.count() == 1 || (batch % ranks.count() == 0 && batch >= 2 * ranks.count()),
          "a batch of ", batch, " clouds does not give ", ranks.count(),
          " ranks equal shares of two or more; change --batch");
  return batch / ranks.count();
}

void StepExchange::start_gradients(const Tensor& all, const float* first) {
  const size_t slot = std::find(starts_.begin(), starts_.end(), first) - starts_.begin();
  if (slot == starts_.size()) starts_.push_back(first);
  const float* end = slot == 0 ? all.data() + all.elements() : starts_[slot - 1];
  ranks_.start_sum(static_cast<int>(slot), all.slice(first - all.data(), end - first));
}

void StepExchange::finish_gradients(const Tensor& all) {
  start_gradients(all, all.data());
  for (size_t slot = 0; slot < starts_.size(); ++slot) ranks_.finish_sum(static_cast<int>(slot));
  scale_(all, 1.0F / ranks_.count());
}

void StepExchange::tally_all(const StepResult& result, const IndexTensor& labels,
                             const Tensor& noted_loss, const Tensor& hits) {
  const int64_t batch = hits.elements();
  const int64_t share = labels.elements();
  const Tensor scores = zeros({batch + 1}, hits.device());
  const Tensor loss = scores.slice(batch, 1);
  tally(result.loss, result.logp, labels, loss, scores.slice(ranks_.rank() * share, share));
  ranks_.sum(scores);
  add_(hits, scores.slice(0, batch));
  noted_loss.copy_from_async(broadcast_to(loss, {1}, 1.0F / ranks_.count()));
}

}  // namespace onecu
