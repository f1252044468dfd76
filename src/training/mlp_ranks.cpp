#include "training/mlp_ranks.h"

#include <algorithm>

#include "ops/fill.h"

namespace onecu {

void step_together(Ranks& ranks, MlpTrainer& trainer, MlpBatch batch) {
  if (!ranks.joined()) return trainer.step(batch);
  const Ranks::Share share = ranks.share_of(batch.size());
  if (batch.rows.defined()) {
    batch.rows = batch.rows.slice(share.first, share.count);
  } else {
    batch.inputs = batch.inputs.slice(share.first, share.count);
    batch.targets = batch.targets.slice(share.first, share.count);
  }
  batch.first_row += share.first;
  int slots = 0;
  trainer.compute_gradients(batch, [&](const Tensor& layer) { ranks.start_sum(slots++, layer); });
  for (int slot = 0; slot < slots; ++slot) ranks.finish_sum(slot);
  trainer.update();
}

double squared_error_together(Ranks& ranks, const Mlp& model, const Tensor& x,
                              const Tensor& targets) {
  const Ranks::Share share = ranks.share_of(x.size(0));
  return ranks.sum(share.count == 0 ? 0
                                    : model.squared_error(x.slice(share.first, share.count),
                                                          targets.slice(share.first, share.count)));
}

Tensor predict_together(Ranks& ranks, const Mlp& model, const Tensor& x) {
  constexpr int64_t kRowsAtOnce = 4096;
  // Adding -0 changes no bit of any number.
  Tensor y = full({x.size(0), model.widths().back()}, -0.0F, Device::kCpu);
  ranks.require_same(concat(y.shape()), "row counts");
  const Ranks::Share share = ranks.share_of(x.size(0));
  for (int64_t done = 0; done < share.count; done += kRowsAtOnce) {
    const int64_t first = share.first + done;
    const int64_t count = std::min(kRowsAtOnce, share.count - done);
    y.slice(first, count).copy_from(model.predict(x.slice(first, count).to(model.device())));
  }
  ranks.sum(y);
  return y;
}

}  // namespace onecu
