// Uses what the first release's docs teach of src/, by its paths and names. It is only compiled.
#include <string>
#include <vector>

#include "backends/for_each.h"
#include "io/cloud_file.h"
#include "io/txt_weights.h"
#include "io/write_weights.h"
#include "layers/batch_norm1d.h"
#include "layers/batch_norm2d.h"
#include "layers/conv1d.h"
#include "layers/conv2d.h"
#include "layers/dropout.h"
#include "layers/max_pool2d.h"
#include "layers/recorder.h"
#include "layers/relu.h"
#include "layers/softmax.h"
#include "ops/binary.h"
#include "ops/cloud_max.h"
#include "ops/conv2d_half.h"
#include "ops/fill.h"
#include "ops/matmul.h"
#include "ops/one_hot.h"
#include "ops/point_mlp.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/sample.h"
#include "ops/transform.h"
#include "ops/transpose.h"
#include "ops/unary.h"
#include "programs/cli/console.h"
#include "programs/cli/training_input.h"
#include "training/fresh_weights.h"
#include "training/trainer.h"

namespace onecu {

struct DoubleElement {
  float* x;
  ONECU_HOST_DEVICE void operator()(int64_t i) const { x[i] *= 2; }
};

Tensor use_ops(const Clouds& clouds, const Recorder& record) {
  const Tensor x = add(ones({2, 3}, Device::kCpu), uniform({2, 3}, 1, RandomKey(0), Device::kCpu));
  for_each(x.device(), x.elements(), DoubleElement{x.data()});
  square_(x);
  raise_to_cloud_max(x,
                     clouds.with_points(transform_points(clouds, identity({2, 3, 3}, x.device()))));
  const std::vector<Affine> layers{{x, sum(x, 1)}};
  const PointMlp mlp(layers, Activation::kNone, PointKernel::kAuto, Precision::kFp16);
  mlp.max_over(PointBatch(clouds, Skipping::kNever), {{0, x}});
  return record("ops", "product", matmul(exp(x), transpose(mean(x, 0).unsqueeze(0))));
}

Tensor use_layers(const Weights& weights, const Tensor& x, Device device) {
  const Conv2d conv(weights, "conv1", device, {48, 3, 9, 9}, {{4, 4}, {0, 0}});
  const BatchNorm2d norm(weights, "bn1", device);
  const MaxPool2d pool(3, 2, Rounding::kCeil);
  const Tensor y = conv.fused_with(norm).forward(x, Activation::kRelu);
  conv.backward(x, norm.backward(norm.forward_training(y), pool.backward(pool.forward(y), y)));
  conv2d_half(x, conv.weight, conv.sliding, HalfConvEnding{conv.bias, {}, Activation::kRelu});
  const Conv1d lift(weights, "conv", device);
  const Tensor z = Relu::forward(BatchNorm1d(weights, "bn", device).forward(lift.forward(x)));
  return Softmax(SoftmaxOutput::kLog).forward(Dropout(0.5F).forward(z, RandomKey(0)));
}

void use_trainer(const std::string& path, const std::string& folder, bool cancelled) {
  const LabelledClouds data = read_labelled(CloudFile(path), 3, false, Device::kCuda);
  const TxtWeights start(folder);
  Trainer trainer({data.clouds, data.labels}, Recipe(), {Device::kCuda});
  Trainer tuned(data, Recipe(), {Device::kCpu, true, Precision::kFp32, Residence::kAuto}, &start);
  tuned.test_on(data);
  const Trainer::Progress progress = [&] { return !cancelled; };
  trainer.run(progress);
  trainer.restore(trainer.checkpoint());
  require(trainer.history().back().loss < 1 && trainer.classes() > 1 && !trainer.streams() &&
              trainer.precision() == Precision::kFp16 &&
              trainer.steps_done() == trainer.total_steps(),
          "after ", trainer.steps_per_epoch(), " steps an epoch");
  write_txt_weights(folder, trainer.weights());
  write_txt_weights(folder, fresh_pointnet(3, 10, RandomKey(0)));
}

}  // namespace onecu
