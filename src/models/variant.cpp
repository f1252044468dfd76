#include "models/variant.h"

#include <algorithm>
#include <set>
#include <utility>

namespace onecu {
namespace {

// "feat.conv1" and ".weight" of "feat.conv1.weight".
std::string owner_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }
std::string kind_of(const std::string& tensor) { return tensor.substr(owner_of(tensor).size()); }

bool is_parameter(const std::string& name) {
  const std::string kind = kind_of(name);
  return kind == ".weight" || kind == ".bias" || kind == ".running_mean" || kind == ".running_var";
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kShown = 6;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    text += concat(i > 0 ? ", " : "", names[i]);
  }
  return names.size() > kShown ? concat(text, " and ", names.size() - kShown, " more") : text;
}

}  // namespace

VariantWeights::VariantWeights(const Weights& stored) : VariantWeights(recognise(stored)) {}

VariantWeights::VariantWeights(const Weights& stored, const Architecture& architecture,
                               std::string prefix)
    : stored_(stored), architecture_(architecture), prefix_(std::move(prefix)) {}

std::vector<VariantWeights> VariantWeights::candidates(const Weights& stored) {
  std::vector<VariantWeights> all;
  for (const char* prefix : {"", "module."}) {  // DataParallel adds the second.
    VariantWeights stock(stored, {}, prefix);
    const auto keep = [&](const std::string& layer) { stock.add(layer, layer); };
    for (const char* owner : {"feat.", "feat.stn.", "feat.fstn."}) {
      for (const char* layer : {"conv1", "conv2", "conv3", "bn1", "bn2", "bn3"}) {
        keep(concat(owner, layer));
      }
    }
    for (const char* owner : {"feat.stn.", "feat.fstn."}) {
      for (const char* layer : {"fc1", "fc2", "fc3", "bn4", "bn5"}) keep(concat(owner, layer));
    }
    for (const char* layer : {"fc1", "fc2", "fc3", "bn1", "bn2"}) keep(layer);

    VariantWeights dgcnn(stored, {"dgcnn", false, 5, true, 1}, prefix);
    VariantWeights learning3d(stored, {"learning3d", false, 5, true, 2}, prefix);
    for (int i = 1; i <= 5; ++i) {
      dgcnn.add(concat("feat.conv", i), concat("conv", i), concat("feat.bn", i));
      dgcnn.add(concat("feat.bn", i), concat("bn", i));
      learning3d.add(concat("feat.conv", i), concat("feature_model.conv", i));
      learning3d.add(concat("feat.bn", i), concat("feature_model.bn", i));
    }
    dgcnn.add("fc1", "linear1", "bn1");
    dgcnn.add("bn1", "bn6");
    dgcnn.add("fc2", "linear2");
    for (int i = 1; i <= 3; ++i) learning3d.add(concat("fc", i), concat("linear", i));
    for (int i = 1; i <= 2; ++i) learning3d.add(concat("bn", i), concat("bn", i));

    for (const VariantWeights* variant : {&stock, &dgcnn, &learning3d}) all.push_back(*variant);
  }
  return all;
}

// The variant that leaves the fewest names over. It fixes the depth, so a tensor that is missing
// is reported when it is read, and never makes a shallower model.
VariantWeights VariantWeights::recognise(const Weights& stored) {
  const std::vector<VariantWeights> all = candidates(stored);
  std::vector<size_t> left_over;
  left_over.reserve(all.size());
  for (const VariantWeights& variant : all) left_over.push_back(variant.unused_names().size());
  const VariantWeights& best =
      all[std::min_element(left_over.begin(), left_over.end()) - left_over.begin()];

  // Folders of the course's model often hold the tensors of layers that it no longer calls.
  const std::vector<std::string> unused = best.unused_names();
  const bool may_have_spares = best.architecture_.transforms &&
                               best.contains("feat.conv1.weight") && best.contains("fc1.weight");
  require(unused.empty() || may_have_spares, stored.origin(),
          ": is not a PointNet classifier that onecu knows (the course's, yanx27's, fxia22's, "
          "dgcnn's or learning3d's); these names did not match: ",
          first_few(unused));
  return best;
}

void VariantWeights::add(const std::string& ours, const std::string& theirs,
                         const std::string& norm) {
  layers_[ours] = {prefix_ + theirs, norm};
}

std::string VariantWeights::stored_name(const std::string& name) const {
  const auto layer = layers_.find(owner_of(name));
  return layer == layers_.end() ? prefix_ + name : layer->second.name + kind_of(name);
}

std::vector<std::string> VariantWeights::unused_names() const {
  std::set<std::string> known;
  for (const auto& layer : layers_) known.insert(layer.second.name);
  std::vector<std::string> unused;
  for (const std::string& name : stored_.names()) {
    if (is_parameter(name) && known.count(owner_of(name)) == 0) unused.push_back(name);
  }
  return unused;
}

bool VariantWeights::lacks_optional_bias(const std::string& name) const {
  const auto layer = layers_.find(owner_of(name));
  return layer != layers_.end() && !layer->second.norm.empty() && kind_of(name) == ".bias" &&
         !stored_.contains(stored_name(name));
}

bool VariantWeights::contains(const std::string& name) const {
  return stored_.contains(stored_name(name)) || lacks_optional_bias(name);
}

StoredTensor VariantWeights::read(const std::string& name) const {
  if (!lacks_optional_bias(name)) return stored_.read(stored_name(name));
  StoredTensor zeros = stored_.read(stored_name(layers_.at(owner_of(name)).norm + ".bias"));
  std::fill(zeros.values.begin(), zeros.values.end(), 0.0F);
  return zeros;
}

std::vector<std::string> VariantWeights::names() const {
  std::vector<std::string> found;
  for (const auto& layer : layers_) {
    for (const char* kind : {".bias", ".running_mean", ".running_var", ".weight"}) {
      if (contains(layer.first + kind)) found.push_back(layer.first + kind);
    }
  }
  return found;
}

}  // namespace onecu
