#include "io/hdf5_writer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "io/output_file.h"

namespace onecu {
namespace {

// HDF5 tries to open the name even so, and would refuse one that is open already.
Hdf5Object create_in_memory(const std::string& path) {
  constexpr size_t kGrowthBytes = size_t{16} << 20;
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const Hdf5Object access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_core(access.id(), kGrowthBytes, false);
  return Hdf5Object(H5Fcreate((path + "/image").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.id()));
}

}  // namespace

Hdf5Writer::Hdf5Writer(std::string path, const char* format, int version)
    : path_(std::move(path)), file_(create_in_memory(path_)) {
  add_attribute("format", format);
  add_attribute("version", version);
}

void Hdf5Writer::write_attribute(const std::string& name, hid_t type, const void* value) {
  const Hdf5Object scalar(H5Screate(H5S_SCALAR));
  const Hdf5Object attribute(
      H5Acreate2(file_.id(), name.c_str(), type, scalar.id(), H5P_DEFAULT, H5P_DEFAULT));
  require(H5Awrite(attribute.id(), type, value) >= 0, path_, ": cannot write the attribute ", name);
}

void Hdf5Writer::add_attribute(const std::string& name, const std::string& text) {
  const Hdf5Object type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.id(), H5T_VARIABLE);
  H5Tset_cset(type.id(), H5T_CSET_UTF8);
  const char* characters = text.c_str();
  write_attribute(name, type.id(), &characters);
}

void Hdf5Writer::add_attribute(const std::string& name, int64_t number) {
  write_attribute(name, H5T_NATIVE_INT64, &number);
}

void Hdf5Writer::add_dataset(const std::string& name, const StoredTensor& tensor) {
  const std::vector<hsize_t> sizes(tensor.shape.begin(), tensor.shape.end());
  const int rank = static_cast<int>(sizes.size());
  const Hdf5Object space(H5Screate_simple(rank, sizes.data(), nullptr));
  require(H5Sget_simple_extent_npoints(space.id()) == static_cast<hssize_t>(tensor.values.size()),
          path_, ": the values of ", name, " do not fill its shape");
  const Hdf5Object layout(H5Pcreate(H5P_DATASET_CREATE));
  if (rank > 0 && !tensor.values.empty()) {
    H5Pset_chunk(layout.id(), rank, sizes.data());
    H5Pset_fletcher32(layout.id());
  }
  H5Pset_obj_track_times(layout.id(), false);  // Equal tensors then give equal files.
  const Hdf5Object dataset(H5Dcreate2(file_.id(), name.c_str(), H5T_IEEE_F32LE, space.id(),
                                      H5P_DEFAULT, layout.id(), H5P_DEFAULT));
  require(dataset &&
              (tensor.values.empty() || H5Dwrite(dataset.id(), H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL,
                                                 H5P_DEFAULT, tensor.values.data()) >= 0),
          path_, ": cannot write the tensor ", name);
}

void Hdf5Writer::commit() {
  H5Fflush(file_.id(), H5F_SCOPE_LOCAL);
  std::vector<char> image(std::max<ssize_t>(H5Fget_file_image(file_.id(), nullptr, 0), 0));
  require(H5Fget_file_image(file_.id(), image.data(), image.size()) > 0, path_, ": cannot write");
  OutputFile output(path_);
  output.write(image.data(), image.size());
  output.flush_to_disk();
  output.commit();
}

}  // namespace onecu
