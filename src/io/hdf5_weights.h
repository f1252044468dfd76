// onecu's own weights: one HDF5 file with a dataset for each tensor. See docs/formats.md.
#pragma once

#include <string>
#include <vector>

#include "core/weights.h"
#include "io/hdf5_object.h"

namespace onecu {

// A dataset as float32. `subject` starts an error's message.
StoredTensor read_hdf5_tensor(const Hdf5Object& file, const std::string& name,
                              const std::string& subject);

// The root attribute "metadata", if there is one.
ModelMetadata read_hdf5_metadata(const Hdf5Object& file, const std::string& path);

// Version 2 adds the root attribute "metadata", ModelMetadata's text. Only a model that has some is
// written so, since a reader of version 1 would silently ignore it.
class Hdf5Weights : public Weights {
 public:
  explicit Hdf5Weights(std::string path);

  bool contains(const std::string& name) const override;
  StoredTensor read(const std::string& name) const override;
  std::vector<std::string> names() const override;
  ModelMetadata metadata() const override;
  std::string origin() const override { return path_; }

 private:
  std::string path_;
  Hdf5Object file_;
};

}  // namespace onecu
