// Runs any loaded model on its caller's memory, whatever its inputs and outputs, in batches that
// bound the working memory. The C++ API, the Python package and `onecu infer` share it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "graph/loaded_model.h"
#include "runtime/classifier.h"

namespace onecu {

// Any number of threads may use one.
class ModelRunner {
 public:
  struct Output {
    std::string name;
    ValueType type;

    // To the caller, the rows of one point or one sample are one array.
    bool is_for_each_point() const { return type.rows.unit == RowSpace::kPoints; }
    Shape shape_of_each() const {
      return type.rows.each == 1 ? type.row : type.shape(type.rows.each);
    }
  };

  ModelRunner(const LoadedModel& model, const ModelMetadata& metadata, const Target& target,
              const Rules& rules);

  const Plan& plan() const { return network_->plan(); }
  // Its `channels` are 0 if the model takes no points, and its `classes` the prediction's width.
  const NetworkInfo& info() const { return network_->info(); }
  const std::vector<Output>& outputs() const { return outputs_; }
  // Of the inputs that have a row for each sample.
  std::vector<Shape> input_rows() const;
  // Of output `index`, for a batch.
  Shape output_shape(size_t index, const Inputs& inputs) const;

  // Checks the caller's [rows, channels], and normalises them if the model wants that. float32
  // points that need nothing are not copied; float64 is for a model that normalises.
  Clouds prepare(const Tensor& points, const std::vector<int64_t>& offsets) const;
  Clouds prepare(const TensorOf<double>& points, const std::vector<int64_t>& offsets) const;
  // For `count` clouds of one size. It keeps the offsets of the first few sizes on the GPU, since
  // copying them anew would take longer than a model of many tiny clouds does.
  Clouds prepare(const Tensor& points, int64_t count) const;

  // Fills `outputs`, which lie on the inputs' side. On the GPU that is queued on the current
  // stream, and a cloud that is not finite or overflows gets NaNs. On the host the outputs are
  // ready on return, and such a cloud raises a CloudError.
  void run(const Inputs& inputs, const std::vector<Tensor>& outputs) const;
  // The same into new tensors, for a model that takes just clouds.
  std::vector<Tensor> run(const Clouds& clouds) const;

 private:
  Clouds checked(const Tensor& points, const std::vector<int64_t>& offsets) const;
  template <class Real>
  Clouds normalized(const TensorOf<Real>& points, const std::vector<int64_t>& offsets) const;
  void require_fit(const Inputs& inputs, const std::vector<Tensor>& outputs) const;
  void run_batches(const Inputs& inputs, const std::vector<Tensor>& outputs) const;
  void require_no_nan(const Inputs& inputs, const std::vector<Tensor>& outputs) const;

  std::shared_ptr<const Network> network_;
  std::vector<Output> outputs_;
  bool is_cloud_function_;  // It takes just clouds and gives just a vector for each.

  mutable std::mutex mutex_;
  mutable Classifier classifier_;  // For such a model, on clouds that lie on the host.
  mutable std::mutex layouts_mutex_;
  mutable std::map<std::pair<int64_t, int64_t>, Clouds> layouts_;  // By clouds and rows.
};

}  // namespace onecu
