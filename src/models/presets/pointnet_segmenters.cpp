#include "models/presets/pointnet_segmenters.h"

#include "graph/nodes/batch_norm.h"
#include "graph/nodes/cat.h"
#include "graph/nodes/cloud_max.h"
#include "graph/nodes/expand.h"
#include "graph/nodes/linear.h"
#include "graph/nodes/log_softmax.h"
#include "graph/nodes/relu.h"
#include "graph/nodes/transform.h"
#include "models/pointnet.h"
#include "models/presets/pointnet2.h"

namespace onecu {

LoadedModel pointnet_sem_seg(const Scope& net, bool has_feature_transform,
                             const PresetSettings& settings, int64_t channels, int64_t classes,
                             Device device) {
  bool global_first = true;
  read_setting(settings, "global_first", global_first);
  LoadedModel model{
      Graph(device), {"logp"}, has_feature_transform ? "pointnet_sem_seg" : "pointnet_dense_cls"};
  model.settings = {{"global_first", setting_text(global_first)}};

  Architecture architecture;
  architecture.feature_transform = has_feature_transform;
  const Value local = local_features(net["feat"], architecture, model.graph.points(channels));
  const Value global = expand(global_features(net["feat"], architecture, local), local);
  Value x = global_first ? cat(global, local) : cat(local, global);
  for (int n = 1; n <= 3; ++n) x = conv_bn_relu(net, n, x, 1024 >> n);
  model.graph.add_output("logp", log_softmax(conv1d(net["conv4"], x, classes)).named(net["logp"]));
  return model;
}

LoadedModel pointnet_part_seg(const Scope& net, int64_t channels, int64_t classes, Device device) {
  LoadedModel model{Graph(device), {"logp"}, "pointnet_part_seg"};
  const Value points = model.graph.points(channels);
  const Value category = model.graph.input({kPartCategories});
  const Value aligned = transform(points, t_net(net["stn"], points, 3));
  const Value a = conv_bn_relu(net, 1, aligned.named(net["aligned_points"]), 64);
  const Value b = conv_bn_relu(net, 2, a, 128);
  const Value c = conv_bn_relu(net, 3, b, 128);
  const Value matrices = t_net(net["fstn"], c, c.width());
  model.graph.add_output("feature_transform", matrices);
  const Value d = conv_bn_relu(net, 4, transform(c, matrices).named(net["aligned_features"]), 512);
  const Value e = conv_bn(net, 5, d, 2048);
  Value x = expand(cat(cloud_max(e).named(net["pool"]), category), points);
  for (const Value& features : {a, b, c, d, e}) x = cat(x, features);
  for (int n = 1; n <= 3; ++n) {
    const Scope norm = net.numbered("bns", n);
    x = conv1d(net.numbered("convs", n), x, stored_width_or(norm, n < 3 ? 256 : 128));
    x = relu(batch_norm(norm, x)).named(net.numbered("relus", n));
  }
  model.graph.add_output("logp", log_softmax(conv1d(net["convs4"], x, classes)).named(net["logp"]));
  return model;
}

}  // namespace onecu
