// The course's weights: a folder with one NAME.txt of numbers for each tensor, and no shapes.
#pragma once

#include <string>
#include <vector>

#include "core/weights.h"

namespace onecu {

// In the folder of a model that has metadata. A writer of any other model removes it.
constexpr const char* kMetadataFile = "onecu_metadata.txt";

// In a folder while its files are being replaced one by one. A reader refuses such a folder.
constexpr const char* kIncompleteMarker = "onecu_incomplete";

// Any white space separates numbers, and `#` starts a comment, as numpy.loadtxt has it.
class TxtWeights : public Weights {
 public:
  explicit TxtWeights(std::string folder);

  bool contains(const std::string& name) const override;
  StoredTensor read(const std::string& name) const override;
  std::vector<std::string> names() const override;
  ModelMetadata metadata() const override;
  std::string origin() const override { return folder_; }

 private:
  std::string path_of(const std::string& name) const { return folder_ + "/" + name + ".txt"; }

  std::string folder_;
};

}  // namespace onecu
