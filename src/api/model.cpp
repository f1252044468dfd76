#include <pthread.h>

#include <mutex>

#include "api/model_options.h"
#include "io/open_weights.h"
#include "layers/stored_tensor.h"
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

constexpr const char* kNullPointer = "the points, the offsets and the output must not be null";

template <class T>
TensorOf<T> borrowed(const CloudBatch& batch, const T* data, const Shape& shape) {
  require(data != nullptr, kNullPointer);
  return TensorOf<T>::borrow(const_cast<T*>(data), shape,
                             batch.on_gpu ? Memory::kCuda : Memory::kHost);
}

}  // namespace

inline namespace v1 {

struct Model::Implementation : Predictor {
  using Predictor::Predictor;

  // Calls `work` with the batch's inputs, on its stream, unless it is empty.
  template <class Work>
  void with_inputs(const CloudBatch& batch, const Work& work) const {
    require(batch.count >= 0 && batch.channels > 0, "a batch cannot have ", batch.count,
            " clouds of ", batch.channels, " channels");
    if (batch.count == 0) return;
    const GpuScope gpu(info().device == Device::kCuda);
    const StreamScope stream(batch.stream);
    if (info().channels == 0) return work(Inputs({}, batch.count));
    require(batch.offsets != nullptr, kNullPointer);
    const auto points = borrowed(batch, batch.points, {batch.offsets[batch.count], batch.channels});
    work(Inputs(prepare(points, {batch.offsets, batch.offsets + batch.count + 1})));
  }

  template <class T>
  void run(TensorOf<T> (Predictor::*method)(const Clouds&) const, const CloudBatch& batch,
           T* output) const {
    with_inputs(batch, [&](const Inputs& inputs) {
      const TensorOf<T> result = (this->*method)(inputs.clouds);
      borrowed(batch, output, result.shape()).copy_from_async(result);
    });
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

std::vector<std::vector<int64_t>> Model::input_shapes() const {
  std::vector<std::vector<int64_t>> shapes;
  for (const Shape& row : implementation_->model().input_rows()) shapes.push_back(sizes_of(row));
  return shapes;
}

std::vector<OutputInfo> Model::outputs() const {
  std::vector<OutputInfo> result;
  for (const ModelRunner::Output& output : implementation_->model().outputs()) {
    result.push_back({output.name, output.is_for_each_point(), sizes_of(output.shape_of_each())});
  }
  return result;
}

void Model::run(const CloudBatch& clouds, const std::vector<const float*>& inputs,
                const std::vector<float*>& outputs) const {
  const ModelRunner& model = implementation_->model();
  const std::vector<Shape> rows = model.input_rows();
  require(inputs.size() == rows.size() && outputs.size() == model.outputs().size(),
          "the model has ", rows.size(), " inputs besides the points and ", model.outputs().size(),
          " outputs, not ", inputs.size(), " and ", outputs.size());
  implementation_->with_inputs(clouds, [&](Inputs batch) {
    for (size_t i = 0; i < rows.size(); ++i) {
      batch.per_sample.emplace_back(borrowed(clouds, inputs[i], rows[i].inserted(0, clouds.count)));
    }
    std::vector<Tensor> results(outputs.size());
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = borrowed(clouds, outputs[i], model.output_shape(i, batch));
    model.run(batch, results);
  });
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
