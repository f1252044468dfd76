#include "ops/training/tally.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct TallyRow {
  const float* loss;
  const float* scores;
  const int32_t* labels;
  float* noted_loss;
  float* hits;
  int64_t classes;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    if (row == 0) *noted_loss = *loss;
    const float* score = scores + row * classes;
    int64_t best = 0;
    for (int64_t c = 1; c < classes; ++c) best = score[c] > score[best] ? c : best;
    if (best == labels[row]) hits[row] += 1;
  }
};

}  // namespace

void tally(const Tensor& loss, const Tensor& scores, const IndexTensor& labels,
           const Tensor& noted_loss, const Tensor& hits) {
  const int64_t rows = scores.size(0);
  require(labels.elements() == rows && hits.elements() == rows, "tally: ", rows, " rows have ",
          labels.elements(), " labels and ", hits.elements(), " counters");
  for_each(scores.device(), rows,
           TallyRow{loss.data(), scores.data(), labels.data(), noted_loss.data(), hits.data(),
                    scores.size(1)});
}

}  // namespace onecu
