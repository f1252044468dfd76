#pragma once

#include <string>

#include "core/weights.h"
#include "io/hdf5_object.h"

namespace onecu {

// Builds an HDF5 file of root attributes and datasets in memory. It appears on commit().
class Hdf5Writer {
 public:
  Hdf5Writer(std::string path, const char* format, int version);

  void add_attribute(const std::string& name, const std::string& text);
  void add_attribute(const std::string& name, int64_t number);
  // As float32, with a checksum. A tensor without a shape must hold one value.
  void add_dataset(const std::string& name, const StoredTensor& tensor);
  void commit();

 private:
  void write_attribute(const std::string& name, hid_t type, const void* value);

  std::string path_;
  Hdf5Object file_;
};

}  // namespace onecu
