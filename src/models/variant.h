// The PointNets that people have trained, told apart by their tensors' names. See
// docs/checkpoints.md.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/weights.h"
#include "models/pointnet.h"

namespace onecu {

// Shows any known variant under our names: feat.convN, feat.bnN, fcN and bnN. A bias that the
// variant does without reads as zeros.
class VariantWeights : public Weights {
 public:
  // `stored` must outlive this. Throws, with the names that did not match, for an unknown layout.
  explicit VariantWeights(const Weights& stored);

  const Architecture& architecture() const { return architecture_; }
  // What the source calls one of our tensors.
  std::string stored_name(const std::string& name) const;
  // The source's parameters that belong to no layer of the architecture.
  std::vector<std::string> unused_names() const;

  bool contains(const std::string& name) const override;
  StoredTensor read(const std::string& name) const override;
  std::vector<std::string> names() const override;
  ModelMetadata metadata() const override { return stored_.metadata(); }
  std::string origin() const override { return stored_.origin(); }

 private:
  struct StoredLayer {
    std::string name;
    std::string norm;  // If it may lack a bias, our name of the BatchNorm that gives its width.
  };

  VariantWeights(const Weights& stored, const Architecture& architecture, std::string prefix);
  static std::vector<VariantWeights> candidates(const Weights& stored);
  static VariantWeights recognise(const Weights& stored);

  void add(const std::string& ours, const std::string& theirs, const std::string& norm = "");
  bool lacks_optional_bias(const std::string& name) const;

  const Weights& stored_;
  Architecture architecture_;
  std::string prefix_;
  std::map<std::string, StoredLayer> layers_;  // By our names.
};

}  // namespace onecu
