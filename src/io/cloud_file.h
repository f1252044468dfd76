// The course's cloud files: an HDF5 group for each cloud. See docs/formats.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/clouds.h"
#include "io/hdf5_object.h"

namespace onecu {

struct CloudEntry {
  std::string name;
  int64_t points = 0;
  bool has_label = false;
  int64_t label = 0;
};

// Opening a file lists its clouds, in the string order of their names, and reads no points.
class CloudFile {
 public:
  explicit CloudFile(std::string path);

  const std::string& path() const { return path_; }
  const std::vector<CloudEntry>& entries() const { return entries_; }
  int64_t count() const { return static_cast<int64_t>(entries_.size()); }
  int64_t channels() const { return channels_; }

  // Those of a batch of `count` clouds from `first`: they start at 0 and end at its points.
  std::vector<int64_t> offsets(int64_t first, int64_t count) const;

  // Copies the first `channels` columns of a cloud to `values`, converted by HDF5 as it reads.
  void read_points(int64_t cloud, int64_t channels, float* values) const;
  void read_points(int64_t cloud, int64_t channels, double* values) const;

  // Every cloud, in one tensor.
  Clouds read_all(int64_t channels, Memory memory) const;

  // Throws "PATH: cloud NAME CAUSE".
  [[noreturn]] void refuse(int64_t cloud, const std::string& cause) const;

 private:
  void add_group(const std::string& name);
  void read_as(hid_t type, int64_t cloud, int64_t channels, void* values) const;

  std::string path_;
  Hdf5Object file_;
  std::vector<CloudEntry> entries_;
  int64_t channels_ = 0;
};

}  // namespace onecu
