// HDF5 files of clouds: the course's, with a group for each cloud, and ModelNet's, with the
// datasets "data" and "label". See docs/formats.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/clouds.h"
#include "io/hdf5_object.h"

namespace onecu {

struct CloudEntry {
  std::string name;  // Its group, or its row of "data"; with several files, "PATH:" comes first.
  int64_t points = 0;
  bool has_label = false;
  int64_t label = 0;
};

// One file, or several read as one. Opening lists the clouds (groups in the string order of their
// names) and reads no points.
class CloudFile {
 public:
  explicit CloudFile(const std::string& path) : CloudFile(std::vector<std::string>{path}) {}
  explicit CloudFile(const std::vector<std::string>& paths);

  // The first file's.
  const std::string& path() const { return sources_[0].path; }
  const std::vector<CloudEntry>& entries() const { return entries_; }
  int64_t count() const { return static_cast<int64_t>(entries_.size()); }
  int64_t channels() const { return channels_; }
  // What `onecu pack` kept of its folders, or none.
  const std::vector<std::string>& class_names() const { return class_names_; }
  // The name of each channel, from the root attribute "fields", or none.
  const std::vector<std::string>& fields() const { return fields_; }
  // Whether xyz has a dataset of normals beside it, so that 6 channels can be read.
  bool has_normals() const;

  // Those of a batch of `count` clouds from `first`: they start at 0 and end at its points.
  std::vector<int64_t> offsets(int64_t first, int64_t count) const;

  // Copies the first `channels` columns of a cloud to `values`, converted by HDF5 as it reads.
  void read_points(int64_t cloud, int64_t channels, float* values) const;
  void read_points(int64_t cloud, int64_t channels, double* values) const;

  // The same for `count` clouds from `first`, one after another. It inflates on all threads.
  void read_many(int64_t first, int64_t count, int64_t channels, float* values) const;

  // Every cloud, in one tensor.
  Clouds read_all(int64_t channels, Memory memory) const;

  // Throws "PATH: cloud NAME CAUSE".
  [[noreturn]] void refuse(int64_t cloud, const std::string& cause) const;

 private:
  struct Source {
    std::string path;
    Hdf5Object file;
    bool stacked;  // The data / label layout.
    int64_t first_cloud;
  };
  // A cloud's points and normals. They may be a stack that holds the other clouds too.
  struct Datasets {
    const Source* source;
    Hdf5Object points;
    Hdf5Object normals;
  };

  void add_group(const std::string& name);
  void add_stack();
  void add_class_names();
  void add_fields();
  void add_cloud(const std::string& name, const std::vector<int64_t>& shape);
  void set_label(int64_t cloud, double label);
  const Source& source_of(int64_t cloud) const;
  const Datasets& open(int64_t cloud, bool with_normals) const;
  void read_as(hid_t type, int64_t cloud, int64_t channels, void* values) const;

  std::vector<Source> sources_;
  std::vector<CloudEntry> entries_;
  std::vector<std::string> local_names_;
  std::vector<std::string> class_names_;
  std::vector<std::string> fields_;
  int64_t channels_ = 0;
  mutable std::unique_ptr<Datasets> open_;  // A stack stays open, and so keeps its inflated chunks.
};

}  // namespace onecu
