#include <pthread.h>

#include <mutex>

#include "api/model_options.h"
#include "io/open_weights.h"
#include "onecu/onecu.h"

namespace onecu {
namespace {

// Few builds of HDF5 are thread-safe, and none survives a fork in the middle of a call.
std::mutex hdf5_mutex;

std::unique_lock<std::mutex> lock_hdf5() {
  // A fork runs the latest handlers first, so it takes this lock before those of the memory pools,
  // in the order that loading a model takes them.
  static const int fork_handlers = pthread_atfork(
      [] { hdf5_mutex.lock(); }, [] { hdf5_mutex.unlock(); }, [] { hdf5_mutex.unlock(); });
  static_cast<void>(fork_handlers);
  return std::unique_lock<std::mutex>(hdf5_mutex);
}

}  // namespace

inline namespace v1 {

struct Model::Implementation : Predictor {
  using Predictor::Predictor;

  template <class T>
  void run(TensorOf<T> (Predictor::*method)(const Clouds&) const, const CloudBatch& batch,
           T* output) const {
    require(batch.count >= 0 && batch.channels > 0, "a batch cannot have ", batch.count,
            " clouds of ", batch.channels, " channels");
    if (batch.count == 0) return;
    require(batch.points != nullptr && batch.offsets != nullptr && output != nullptr,
            "the points, the offsets and the output must not be null");
    const GpuScope gpu(info().device == Device::kCuda);
    const StreamScope stream(batch.stream);
    const Memory memory = batch.on_gpu ? Memory::kCuda : Memory::kHost;
    const Tensor points = Tensor::borrow(const_cast<float*>(batch.points),
                                         {batch.offsets[batch.count], batch.channels}, memory);
    const TensorOf<T> result =
        (this->*method)(prepare(points, {batch.offsets, batch.offsets + batch.count + 1}));
    TensorOf<T>::borrow(output, result.shape(), memory).copy_from_async(result);
  }
};

Model::Model(const std::string& path, const ModelOptions& options) {
  const auto lock = lock_hdf5();
  const GpuScope gpu(options.device != ModelOptions::Device::kCpu);
  implementation_ =
      std::make_shared<Implementation>(*open_weights(path), choose_device(options.device),
                                       least_precision(options.fp32), options.normalize);
}

int64_t Model::channels() const { return implementation_->info().channels; }
int64_t Model::classes() const { return implementation_->info().classes; }
int64_t Model::feature_width() const { return implementation_->feature_width(); }
bool Model::on_gpu() const { return implementation_->info().device == Device::kCuda; }

const std::vector<std::string>& Model::class_names() const {
  return implementation_->info().metadata.class_names;
}

void Model::predict(const CloudBatch& clouds, float* output) const {
  implementation_->run(&Predictor::predict, clouds, output);
}

void Model::global_features(const CloudBatch& clouds, float* output) const {
  implementation_->run(&Predictor::global_features, clouds, output);
}

void Model::critical_points(const CloudBatch& clouds, int32_t* output) const {
  implementation_->run(&Predictor::critical_points, clouds, output);
}

}  // namespace v1
}  // namespace onecu
