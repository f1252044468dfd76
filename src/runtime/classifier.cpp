#include "runtime/classifier.h"

#include <utility>

#include "core/scalar.h"
#include "core/thread_pool.h"
#include "core/trace.h"
#include "ops/fill.h"

namespace onecu {
namespace {

constexpr int64_t kBatchBudgetBytes = int64_t{128} << 20;
constexpr int64_t kCpuBatchRows = int64_t{1} << 18;  // Small, so that progress shows.

// Enough for the sort to give every SM a cloud or so. Skipping takes memory for each row.
constexpr int64_t kGpuBatchRows = int64_t{5} << 19;

// Nothing hides the first copy to the GPU, so the first batch is small. A copy takes about half the
// time of the work on it, so each batch hides the copy of one twice its size.
constexpr int64_t kFirstUploadRows = int64_t{5} << 17;
constexpr int64_t kUploadGrowth = 2;

// Each stream has working memory of its own. Stored points take much, as do many pruned channels.
int side_streams_for(const Plan& plan) {
  const bool is_heavy = std::any_of(plan.steps.begin(), plan.steps.end(), [&](const Step& step) {
    const ValueType& result = plan.graph[step.output()].type;
    return result.per_point() || (step.prunes && result.width() > 1024);
  });
  return plan.precision() != Precision::kFp16 ? 0 : (is_heavy ? 1 : 2);
}

// A count vectorises, where a search would not.
bool all_finite(const Tensor& on_host) {
  return std::count_if(on_host.data(), on_host.data() + on_host.elements(),
                       [](float value) { return is_finite(value); }) == on_host.elements();
}

void require_finite_cloud(const Clouds& clouds, int64_t cloud) {
  if (!all_finite(clouds.slice(cloud, 1).points().to(Device::kCpu))) {
    throw CloudError(cloud, "has a NaN or infinite coordinate");
  }
}

}  // namespace

void require_finite_points(const Clouds& clouds) {
  const Clouds on_host = clouds.to(Device::kCpu);
  parallel_for(clouds.count(), [&](int64_t cloud) { require_finite_cloud(on_host, cloud); });
}

void require_usable_sizes(const Clouds& clouds, const NetworkInfo& model) {
  require(clouds.channels() == model.channels, "model needs ", model.channels,
          " channels, data has ", clouds.channels());
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    if (clouds.size(cloud) == 0) throw CloudError(cloud, "has no points");
  }
}

int64_t clouds_within_budget(const NetworkInfo& model) {
  return std::max<int64_t>(1, kBatchBudgetBytes / model.bytes_per_cloud);
}

int64_t clouds_that_fit(const Clouds& clouds, int64_t first, int64_t max_clouds, int64_t max_rows) {
  const int64_t limit = clouds.begin(first) + max_rows;
  const int64_t end = limit >= clouds.rows() ? clouds.count() : clouds.owner_of_row(limit);
  return std::max<int64_t>(1, std::min(end - first, max_clouds));
}

Classifier::Classifier(std::shared_ptr<const Network> network, int64_t max_batch)
    : network_(std::move(network)),
      max_batch_(
          std::min(clouds_within_budget(network_->info()), int64_t{CloudUploader::kMaxClouds})) {
  if (max_batch > 0) max_batch_ = std::min(max_batch_, max_batch);
}

void Classifier::warm_up(const Clouds& clouds) {
  const TraceRange range("warm_up");
  require_usable_sizes(clouds, network_->info());
  if (network_->info().device == Device::kCpu) return;
  const bool resident = clouds.device() == Device::kCuda;
  run_batches(resident ? clouds.with_points(zeros(clouds.points().shape(), Device::kCuda)) : clouds,
              CloudUploader::Copy::kSizes, nullptr);
}

Tensor Classifier::predict(const Clouds& clouds, const Progress& progress) {
  const TraceRange range("predict");
  require_usable_sizes(clouds, network_->info());
  Tensor logp = run_batches(clouds, CloudUploader::Copy::kAll, progress);
  check_results(clouds, logp);
  return logp;
}

Tensor Classifier::run_batches(const Clouds& clouds, CloudUploader::Copy copy,
                               const Progress& progress) {
  const NetworkInfo& info = network_->info();
  const bool uploading = info.device == Device::kCuda && clouds.device() == Device::kCpu;
  if (uploading && !uploader_) uploader_ = std::make_unique<CloudUploader>();
  const int64_t slot_rows = CloudUploader::kMaxValues / info.channels;
  const int64_t most_rows = info.device == Device::kCpu ? kCpuBatchRows : kGpuBatchRows;
  int64_t max_rows = uploading ? std::min(kFirstUploadRows, slot_rows) : most_rows;
  const int sides = clouds.rows() > max_rows ? side_streams_for(network_->plan()) : 0;
  if (sides > 0 && !side_) side_ = std::make_unique<SideStreams>();
  if (sides > 0) side_->meeting.record();

  Tensor logp({clouds.count(), info.classes}, staging_for(info.device));
  for (int64_t first = 0, turn = 0; first < clouds.count(); ++turn) {
    Clouds batch = clouds.slice(first, clouds_that_fit(clouds, first, max_batch_, max_rows));
    // One cloud too large for a slot stays on the host, and each pass uploads it in pieces.
    const bool in_slot = uploading && batch.rows() <= slot_rows;
    const int64_t side = batch.rows() <= most_rows ? turn % (sides + 1) : 0;
    {
      const StreamScope scope(side > 0 ? side_->streams[side - 1].handle() : current_stream());
      if (side > 0) side_->meeting.await();
      if (in_slot) batch = uploader_->upload(batch, copy);
      if (batch.device() == info.device || copy == CloudUploader::Copy::kAll) {
        network_->forward_into(choose_ ? choose_(batch) : batch, logp.slice(first, batch.count()));
      }
      if (in_slot) uploader_->release();
    }
    if (uploading) max_rows = std::min({max_rows * kUploadGrowth, most_rows, slot_rows});
    first += batch.count();
    if (progress) progress(first);
  }
  for (int side = 0; side < sides; ++side) {
    const StreamScope scope(side_->streams[side].handle());
    synchronize(info.device);
  }
  synchronize(info.device);
  return logp;
}

// The kernels turn a fault into NaNs, so points are searched only once there is something to find.
void Classifier::check_results(const Clouds& clouds, const Tensor& logp) const {
  if (all_finite(logp)) return;
  int64_t cloud = 0;
  while (all_finite(logp.slice(cloud, 1))) ++cloud;
  require_finite_cloud(clouds, cloud);
  throw CloudError(cloud, network_->info().precision == Precision::kFp16
                              ? "overflows fp16; use --precision fp32, or scale it as the "
                                "training data was (--normalize)"
                              : "overflows fp32; scale it as the training data was (--normalize)");
}

}  // namespace onecu
