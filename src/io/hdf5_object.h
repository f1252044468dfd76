// Read-only HDF5, through the C API: the C++ one prints, and its headers move between systems.
#pragma once

#if __has_include(<hdf5.h>)
#include <hdf5.h>
#else
#include <hdf5/serial/hdf5.h>
#endif

#include <cstdint>
#include <string>
#include <vector>

namespace onecu {

// Owns any kind of HDF5 identifier. One that failed to open is false, and so is every query on it,
// which leaves the wording of errors to the caller. HDF5's own error stack is never printed.
class Hdf5Object {
 public:
  explicit Hdf5Object(hid_t id) : id_(id) {}
  Hdf5Object(Hdf5Object&& other) noexcept : id_(other.id_) { other.id_ = -1; }
  ~Hdf5Object();

  // Throws an error that ends in "; expected " and `layout`.
  static Hdf5Object open_file(const std::string& path, const char* layout);

  explicit operator bool() const { return id_ >= 0; }
  hid_t id() const { return id_; }

  // These throw only for an object in a format that is newer than the linked library.
  Hdf5Object group(const std::string& name) const;
  Hdf5Object dataset(const std::string& name) const;
  Hdf5Object attribute(const std::string& name) const;

  // Of a file or a group, in string order.
  bool list(std::vector<std::string>& names) const;

  // Of a dataset or an attribute. It is false for anything but integers and floats.
  bool numeric_shape(std::vector<int64_t>& shape) const;

  // Of an attribute that holds one value.
  bool read_number(double& value) const;
  bool read_text(std::string& value) const;

 private:
  Hdf5Object type() const;
  Hdf5Object space() const;

  hid_t id_;
};

}  // namespace onecu
