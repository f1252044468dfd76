#include "io/hdf5_object.h"

#include <algorithm>
#include <climits>

#include "core/error.h"
#include "io/input_file.h"

namespace onecu {
namespace {

// Whether the call that has just failed met a structure of a version that it does not know.
bool met_unknown_version() {
  const auto inspect = [](unsigned, const H5E_error2_t* error, void* found) -> herr_t {
    const std::string text = error->desc != nullptr ? error->desc : "";
    // Other messages quote the user's names, which may hold any word.
    if (text.find("version") != std::string::npos && text.find('\'') == std::string::npos)
      *static_cast<bool*>(found) = true;
    return 0;
  };
  bool found = false;
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, inspect, &found);
  return found;
}

[[noreturn]] void refuse_newer_file(const std::string& path) {
  fail(path, ": is damaged, or in a newer format than this program's HDF5 ", H5_VERS_MAJOR, ".",
       H5_VERS_MINOR,
       " reads; save it again without h5py's libver=\"latest\", or build with a newer HDF5");
}

// An object that is there but too new must not pass for one that is absent.
Hdf5Object opened_in(hid_t parent, hid_t id) {
  if (id >= 0 || !met_unknown_version()) return Hdf5Object(id);
  char path[PATH_MAX] = "";
  H5Fget_name(parent, path, sizeof path);
  refuse_newer_file(path);
}

}  // namespace

Hdf5Object::~Hdf5Object() {
  if (id_ >= 0) H5Idec_ref(id_);
}

Hdf5Object Hdf5Object::open_file(const std::string& path, const char* layout) {
  const std::string problem = why_unreadable(path);
  require(problem.empty(), path, ": ", problem, "; expected ", layout);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  // HDF5 takes an empty file for a new one.
  const bool has_signature = H5Fis_hdf5(path.c_str()) > 0;
  require(has_signature, path, ": is empty or not HDF5; expected ", layout);
  Hdf5Object file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  if (!file && met_unknown_version()) refuse_newer_file(path);
  if (!file) fail(path, ": is cut short, damaged or still open for writing; expected ", layout);
  return file;
}

Hdf5Object Hdf5Object::group(const std::string& name) const {
  return opened_in(id_, H5Gopen2(id_, name.c_str(), H5P_DEFAULT));
}

Hdf5Object Hdf5Object::dataset(const std::string& name) const {
  return opened_in(id_, H5Dopen2(id_, name.c_str(), H5P_DEFAULT));
}

Hdf5Object Hdf5Object::attribute(const std::string& name) const {
  return opened_in(id_, H5Aopen(id_, name.c_str(), H5P_DEFAULT));
}

Hdf5Object Hdf5Object::type() const {
  return Hdf5Object(H5Iget_type(id_) == H5I_ATTR ? H5Aget_type(id_) : H5Dget_type(id_));
}

Hdf5Object Hdf5Object::space() const {
  return Hdf5Object(H5Iget_type(id_) == H5I_ATTR ? H5Aget_space(id_) : H5Dget_space(id_));
}

bool Hdf5Object::list(std::vector<std::string>& names) const {
  const auto append = [](hid_t, const char* name, const H5L_info_t*, void* found) -> herr_t {
    static_cast<std::vector<std::string>*>(found)->emplace_back(name);
    return 0;
  };
  return H5Literate(id_, H5_INDEX_NAME, H5_ITER_INC, nullptr, append, &names) >= 0;
}

bool Hdf5Object::numeric_shape(std::vector<int64_t>& shape) const {
  const H5T_class_t kind = H5Tget_class(type().id_);
  const Hdf5Object extent = space();
  hsize_t sizes[H5S_MAX_RANK];
  const int rank = H5Sget_simple_extent_dims(extent.id_, sizes, nullptr);
  if ((kind != H5T_INTEGER && kind != H5T_FLOAT) || rank < 0) return false;
  shape.assign(sizes, sizes + rank);
  if (H5Sget_simple_extent_type(extent.id_) == H5S_NULL) shape = {0};
  return std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size >= 0; });
}

bool Hdf5Object::read_number(double& value) const {
  return H5Sget_simple_extent_npoints(space().id_) == 1 &&
         H5Aread(id_, H5T_NATIVE_DOUBLE, &value) >= 0;
}

bool Hdf5Object::read_text(std::string& value) const {
  const Hdf5Object stored = type();
  if (H5Tget_class(stored.id_) != H5T_STRING || H5Sget_simple_extent_npoints(space().id_) != 1) {
    return false;
  }
  if (H5Tis_variable_str(stored.id_) > 0) {
    char* text = nullptr;
    if (H5Aread(id_, stored.id_, &text) < 0 || text == nullptr) return false;
    value = text;
    H5free_memory(text);
    return true;
  }
  std::vector<char> text(H5Tget_size(stored.id_) + 1);
  if (H5Aread(id_, stored.id_, text.data()) < 0) return false;
  value = text.data();
  return true;
}

}  // namespace onecu
