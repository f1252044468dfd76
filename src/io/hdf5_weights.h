// onecu's own weights: one HDF5 file with a dataset for each tensor. See docs/formats.md.
#pragma once

#include <string>
#include <vector>

#include "core/weights.h"
#include "io/hdf5_object.h"

namespace onecu {

class Hdf5Weights : public Weights {
 public:
  explicit Hdf5Weights(std::string path);

  bool contains(const std::string& name) const override;
  StoredTensor read(const std::string& name) const override;
  std::vector<std::string> names() const override;
  std::string origin() const override { return path_; }

 private:
  std::string path_;
  Hdf5Object file_;
};

}  // namespace onecu
