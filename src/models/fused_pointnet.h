// The fused path. BatchNorm is folded into the weights before it, and each cloud's transforms into
// the weights after them. That leaves up to three passes of "point MLP, then max", each one kernel
// that starts again from the coordinates, and a small head after each.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/pointnet.h"
#include "ops/point_mlp.h"
#include "runtime/network.h"

namespace onecu {

struct FusedOptions {
  Precision precision = Precision::kFp16;  // The least that is accepted.
  PointKernel kernel = PointKernel::kAuto;
  Pruning skipping = Pruning::kWhereItPays;
};

class FusedStn {
 public:
  // `front` is the layers, if any, that lead from the points to the transformer's input.
  FusedStn(const Stn& stn, FusedOptions options, const std::vector<Affine>& front = {});

  PointKernel kernel() const { return points_.kernel(); }
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const;
  // The same among other steps. `input_transforms`, if defined, are applied to the points first.
  Tensor forward(const PointBatch& batch, const Recorder& record, const Tensor& input_transforms,
                 HeadQueue& steps) const;

 private:
  std::string name_;
  int64_t k_;
  PointMlp points_;
  std::vector<HeadLayer> head_;
};

class FusedEncoder {
 public:
  FusedEncoder(const Encoder& encoder, FusedOptions options);

  PointKernel kernel() const { return options_.kernel; }
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const;
  Tensor forward(const Clouds& clouds, const Recorder& record, HeadQueue& steps) const;

 private:
  std::string name_;
  FusedOptions options_;  // With one kernel chosen for all passes.
  std::unique_ptr<FusedStn> stn_;
  std::unique_ptr<FusedStn> fstn_;
  PointMlp points_;
};

class FusedPointNet : public Network {
 public:
  explicit FusedPointNet(const PointNet& model, FusedOptions options = {});

  const NetworkInfo& info() const override { return info_; }
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const override;
  void forward_into(const Clouds& clouds, const Tensor& logp) const override;

 private:
  void classify(const Clouds& clouds, const Recorder& record, const Tensor& logp) const;

  FusedEncoder feat_;
  std::vector<HeadLayer> head_;
  NetworkInfo info_;
};

}  // namespace onecu
