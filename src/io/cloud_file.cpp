#include "io/cloud_file.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "core/model_metadata.h"
#include "core/thread_pool.h"
#include "core/trace.h"
#include "io/gzip_table.h"

namespace onecu {
namespace {

constexpr const char* kCloudLayouts =
    "an HDF5 file with a group for each cloud, which holds a dataset \"points\" [N, 3 or more] "
    "and, optionally, an integer attribute \"label\"; or with the datasets \"data\" "
    "[clouds, N, 3 or more] and, optionally, \"label\" [clouds]";
constexpr int64_t kMaxCloudValues = int64_t{1} << 31;
constexpr int64_t kMaxStackedClouds = 10000000;
constexpr double kMaxLabel = 1e15;

// A stack's chunks each span many clouds. HDF5's own cache is too small to hold one cloud's, so it
// would inflate them again for every cloud.
Hdf5Object open_with_large_cache(const Hdf5Object& parent, const char* name) {
  constexpr size_t kSlots = 10007;
  constexpr size_t kBytes = size_t{128} << 20;
  const Hdf5Object access(H5Pcreate(H5P_DATASET_ACCESS));
  H5Pset_chunk_cache(access.id(), kSlots, kBytes, 1);
  return Hdf5Object(H5Dopen2(parent.id(), name, access.id()));
}

}  // namespace

CloudFile::CloudFile(const std::vector<std::string>& paths) {
  const TraceRange range("list clouds");
  require(!paths.empty(), "no file of clouds was given");
  for (const std::string& path : paths) {
    Hdf5Object file = Hdf5Object::open_file(path, kCloudLayouts);
    std::vector<std::string> names;
    require(file.list(names), path, ": is damaged; expected ", kCloudLayouts);
    const bool stacked = static_cast<bool>(file.dataset("data"));
    sources_.push_back({path, std::move(file), stacked, count()});
    add_class_names();
    if (stacked) {
      add_stack();
    } else {
      for (const std::string& name : names) add_group(name);
    }
    require(count() > sources_.back().first_cloud, path, ": holds no clouds; expected ",
            kCloudLayouts);
    add_fields();
  }
  for (int64_t cloud = 0; paths.size() > 1 && cloud < count(); ++cloud) {
    entries_[cloud].name.insert(0, source_of(cloud).path + ":");
  }
}

void CloudFile::add_class_names() {
  const Source& source = sources_.back();
  std::string text;
  // Other programs' files may have an attribute of this name too.
  if (!source.file.attribute("metadata").read_text(text) || text.compare(0, 6, "onecu-") != 0)
    return;
  const std::vector<std::string> names = ModelMetadata::from_text(text, source.path).class_names;
  if (class_names_.empty()) class_names_ = names;
  require(names.empty() || names == class_names_, source.path,
          ": its classes are not those of the files before it");
}

void CloudFile::add_fields() {
  const Source& source = sources_.back();
  std::string text;
  if (!source.file.attribute("fields").read_text(text)) return;
  const std::vector<std::string> names = split_fields(text);
  // An attribute that does not name each channel is some other program's.
  if (static_cast<int64_t>(names.size()) != channels_ ||
      std::count(names.begin(), names.end(), "") > 0) {
    return;
  }
  if (fields_.empty()) fields_ = names;
  require(fields_agree(names, fields_), source.path, ": its fields are ", join_fields(names),
          ", and those of the files before it are ", join_fields(fields_));
}

void CloudFile::add_group(const std::string& name) {
  const Hdf5Object group = sources_.back().file.group(name);
  std::vector<int64_t> shape;
  require(group.dataset("points").numeric_shape(shape), sources_.back().path, ": \"", name,
          "\" is not a group with numeric points; expected ", kCloudLayouts);
  add_cloud(name, shape);
  if (H5Aexists(group.id(), "label") == 0) return;
  double label = 0;
  set_label(count() - 1, group.attribute("label").read_number(label) ? label : NAN);
}

void CloudFile::add_stack() {
  const Source& source = sources_.back();
  std::vector<int64_t> shape;
  require(source.file.dataset("data").numeric_shape(shape) && shape.size() == 3, source.path,
          ": \"data\" is not a stack of clouds; expected ", kCloudLayouts);
  const int64_t clouds = shape[0];
  require(clouds <= kMaxStackedClouds, source.path, ": has more than ", kMaxStackedClouds,
          " clouds");
  for (int64_t row = 0; row < clouds; ++row) add_cloud(std::to_string(row), {shape[1], shape[2]});
  if (clouds == 0 || H5Lexists(source.file.id(), "label", H5P_DEFAULT) <= 0) return;

  const Hdf5Object stored = source.file.dataset("label");
  std::vector<double> labels(clouds);
  require(stored.numeric_shape(shape) &&
              (shape == std::vector<int64_t>{clouds} || shape == std::vector<int64_t>{clouds, 1}) &&
              H5Dread(stored.id(), H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                      labels.data()) >= 0,
          source.path, ": \"label\" is not one class number for each of its ", clouds, " clouds");
  for (int64_t row = 0; row < clouds; ++row) set_label(source.first_cloud + row, labels[row]);
}

void CloudFile::add_cloud(const std::string& name, const std::vector<int64_t>& shape) {
  const int64_t cloud = count();
  local_names_.push_back(name);
  if (!shape.empty() && shape[0] == 0) refuse(cloud, "has no points");
  if (shape.size() != 2 || shape[1] < 3) {
    refuse(cloud, concat("has points of another shape; expected ", kCloudLayouts));
  }
  if (shape[0] > kMaxCloudValues / shape[1]) {
    refuse(cloud, concat("has more than ", kMaxCloudValues, " values"));
  }
  if (cloud == 0) channels_ = shape[1];
  if (shape[1] != channels_) {
    refuse(cloud, concat("has ", shape[1], " channels, and those before it have ", channels_));
  }
  entries_.push_back({name, shape[0], false, 0});
}

void CloudFile::set_label(int64_t cloud, double label) {
  if (label != std::floor(label) || std::abs(label) > kMaxLabel) {
    refuse(cloud, "has a label that is not one class number");
  }
  entries_[cloud].has_label = true;
  entries_[cloud].label = static_cast<int64_t>(label);
}

const CloudFile::Source& CloudFile::source_of(int64_t cloud) const {
  const auto starts_later = [](int64_t index, const Source& s) { return index < s.first_cloud; };
  return *(std::upper_bound(sources_.begin(), sources_.end(), cloud, starts_later) - 1);
}

const CloudFile::Datasets& CloudFile::open(int64_t cloud, bool with_normals) const {
  const Source& source = source_of(cloud);
  if (source.stacked && open_ && open_->source == &source) return *open_;
  const Hdf5Object parent = source.file.group(source.stacked ? "/" : local_names_[cloud]);
  const char* normals = H5Lexists(parent.id(), "normal", H5P_DEFAULT) > 0 ? "normal" : "normals";
  if (source.stacked) {
    open_ = std::make_unique<Datasets>(Datasets{&source, open_with_large_cache(parent, "data"),
                                                open_with_large_cache(parent, normals)});
  } else {
    open_ = std::make_unique<Datasets>(
        Datasets{&source, parent.dataset("points"),
                 with_normals ? parent.dataset(normals) : Hdf5Object(-1)});
  }
  return *open_;
}

bool CloudFile::has_normals() const { return channels_ == 3 && open(0, true).normals; }

std::vector<int64_t> CloudFile::offsets(int64_t first, int64_t count) const {
  std::vector<int64_t> result{0};
  for (int64_t i = 0; i < count; ++i) result.push_back(result.back() + entries_[first + i].points);
  return result;
}

void CloudFile::read_as(hid_t type, int64_t cloud, int64_t channels, void* values) const {
  const bool with_normals = channels > channels_;
  const Datasets& datasets = open(cloud, with_normals);
  const Source& source = *datasets.source;
  const auto rows = static_cast<hsize_t>(entries_[cloud].points);

  const auto read_columns = [&](const Hdf5Object& dataset, int64_t first, int64_t columns) {
    const int skipped = source.stacked ? 0 : 1;  // A group's dataset lacks the first dimension.
    const hsize_t origin[] = {static_cast<hsize_t>(cloud - source.first_cloud), 0, 0};
    const hsize_t target_origin[] = {0, 0, static_cast<hsize_t>(first)};
    const hsize_t sizes[] = {1, rows, static_cast<hsize_t>(columns)};
    const hsize_t target_sizes[] = {1, rows, static_cast<hsize_t>(channels)};
    const Hdf5Object from(H5Dget_space(dataset.id()));
    const Hdf5Object to(H5Screate_simple(3 - skipped, target_sizes + skipped, nullptr));
    if (H5Sselect_hyperslab(from.id(), H5S_SELECT_SET, origin + skipped, nullptr, sizes + skipped,
                            nullptr) < 0 ||
        H5Sselect_hyperslab(to.id(), H5S_SELECT_SET, target_origin + skipped, nullptr,
                            sizes + skipped, nullptr) < 0 ||
        H5Dread(dataset.id(), type, to.id(), from.id(), H5P_DEFAULT, values) < 0) {
      refuse(cloud, "is damaged, or compressed with a filter other than gzip");
    }
  };
  read_columns(datasets.points, 0, std::min(channels, channels_));
  if (!with_normals) return;
  std::vector<int64_t> points_shape;
  std::vector<int64_t> normals_shape;
  if (channels != 2 * channels_ || !datasets.points.numeric_shape(points_shape) ||
      !datasets.normals.numeric_shape(normals_shape) || normals_shape != points_shape) {
    refuse(cloud, "does not have a normal for each point");
  }
  read_columns(datasets.normals, channels_, channels_);
}

void CloudFile::read_points(int64_t cloud, int64_t channels, float* values) const {
  read_as(H5T_NATIVE_FLOAT, cloud, channels, values);
}

void CloudFile::read_points(int64_t cloud, int64_t channels, double* values) const {
  read_as(H5T_NATIVE_DOUBLE, cloud, channels, values);
}

void CloudFile::read_many(int64_t first, int64_t count, int64_t channels, float* values) const {
  const std::vector<int64_t> rows = offsets(first, count);
  std::vector<char> inflated(count);
  std::mutex hdf5_mutex;
  parallel_for(count, [&](int64_t i) {
    if (source_of(first + i).stacked || channels > channels_) return;
    GzipTable table;
    {
      const std::lock_guard<std::mutex> lock(hdf5_mutex);
      H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // Each thread may have its own setting.
      const bool taken = table.read(open(first + i, false).points);
      H5Eclear2(H5E_DEFAULT);
      if (!taken) return;
    }
    inflated[i] = table.inflate(channels, values + rows[i] * channels) ? 1 : 0;
  });
  for (int64_t i = 0; i < count; ++i) {
    if (inflated[i] == 0) read_points(first + i, channels, values + rows[i] * channels);
  }
}

Clouds CloudFile::read_all(int64_t channels, Memory memory) const {
  const TraceRange range("read clouds");
  const std::vector<int64_t> rows = offsets(0, count());
  const Tensor points({rows.back(), channels}, memory);
  read_many(0, count(), channels, points.data());
  return {points, rows};
}

void CloudFile::refuse(int64_t cloud, const std::string& cause) const {
  fail(source_of(cloud).path, ": cloud \"", local_names_[cloud], "\" ", cause);
}

}  // namespace onecu
