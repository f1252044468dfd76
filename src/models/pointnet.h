// The PointNet classifier. Its outputs are "logp", the global "features", the "point_features" that
// they are the maxima of, and the "feature_transform" if it has one.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace onecu {

// The defaults are the course's, yanx27's and fxia22's model.
struct Architecture {
  const char* name = "pointnet";
  bool transforms = true;  // An input transform, and a feature transform unless that is false.
  int point_layers = 3;
  bool relu_before_max = false;
  int hidden_layers = 2;
  bool feature_transform = true;
};

// The course's, between the last hidden layer and its BatchNorm.
constexpr float kStockDropout = 0.4F;

// A stored network's widths are those of its weights, and a new one has the stock widths.
Graph pointnet(const Scope& net, const Architecture& architecture, int64_t channels,
               int64_t classes, float dropout_probability, Device device);

// Its parts: a spatial transformer, which gives each cloud a k x k matrix, and the encoder.
Value t_net(const Scope& net, Value points, int64_t k);
Value encoder(const Scope& net, const Architecture& architecture, Value points);
// The encoder's two halves, which meet after the feature transform.
Value local_features(const Scope& net, const Architecture& architecture, Value points);
Value global_features(const Scope& net, const Architecture& architecture, Value x);
// The layers convN and bnN, and the same with reluN.
Value conv_bn(const Scope& net, int n, Value x, int64_t stock_width);
Value conv_bn_relu(const Scope& net, int n, Value x, int64_t stock_width);

}  // namespace onecu
