#include "io/npy.h"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <type_traits>

#include "core/trace.h"
#include "io/input_file.h"
#include "io/output_file.h"

namespace onecu {
namespace {

constexpr const char* kNpyMagic = "\x93NUMPY";
constexpr size_t kNpyMagicBytes = 6;
constexpr size_t kNpyPreambleBytes = 10;  // Of version 1: the magic, version and header length.
constexpr size_t kNpyAlignment = 64;
constexpr int64_t kMaxNpyBytes = int64_t{4} << 30;

template <class T>
std::string npy_descr() {
  return concat("'<", std::is_integral<T>::value ? 'i' : 'f', sizeof(T), "'");
}

// The value of `key` in the header's Python dict, up to `end`; or "" if there is none.
std::string npy_field(const std::string& header, const std::string& key, char end) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string::npos) return "";
  std::string value = header.substr(colon + 1, header.find(end, colon) - colon - 1);
  value.erase(std::remove(value.begin(), value.end(), ' '), value.end());
  return value;
}

Shape npy_shape(const std::string& header, const std::string& path) {
  std::istringstream tuple(npy_field(header, "'shape'", ')'));
  require(tuple.get() == '(', path, ": has a damaged header");
  Shape shape;
  double elements = 1;  // Cannot overflow.
  for (int64_t size = 0; tuple >> size; tuple.ignore()) {
    require(shape.rank() < kMaxRank, path, ": has more than ", kMaxRank, " dimensions");
    require(size > 0, path, ": holds no values");
    elements *= size;
    require(elements <= kMaxNpyBytes, path, ": has a shape past the limit of 4 GiB");
    shape = shape.inserted(-1, size);
  }
  return shape;
}

}  // namespace

template <class T>
TensorOf<T> read_npy(const std::string& path) {
  const TraceRange range("read npy");
  const std::string bytes = read_file(path, kMaxNpyBytes);
  require(bytes.size() > kNpyPreambleBytes && bytes.compare(0, kNpyMagicBytes, kNpyMagic) == 0,
          path, ": is not a .npy file");
  // NumPy turns to later versions only for structured types.
  require(bytes[kNpyMagicBytes] == 1, path, ": is not version 1 of the .npy format");
  uint16_t header_bytes = 0;
  std::memcpy(&header_bytes, &bytes[kNpyPreambleBytes - sizeof header_bytes], sizeof header_bytes);
  const size_t start = kNpyPreambleBytes + header_bytes;
  require(start <= bytes.size(), path, ": is cut short");
  const std::string header = bytes.substr(kNpyPreambleBytes, header_bytes);

  const std::string descr = npy_field(header, "'descr'", ',');
  require(descr == npy_descr<T>(), path, ": has dtype ", descr, "; save it with .astype(",
          npy_descr<T>(), ")");
  require(npy_field(header, "'fortran_order'", ',') == "False", path,
          ": is in Fortran order; save it with numpy.ascontiguousarray");
  const Shape shape = npy_shape(header, path);
  require(bytes.size() - start == shape.elements() * sizeof(T), path, ": has ",
          (bytes.size() - start) / sizeof(T), " values, and shape ", shape, " needs ",
          shape.elements());
  TensorOf<T> tensor(shape, Memory::kHost);
  std::memcpy(tensor.data(), &bytes[start], tensor.bytes());
  return tensor;
}

template <class T>
void write_npy(const std::string& path, const TensorOf<T>& tensor) {
  const TraceRange range("write npy");
  std::string header = concat("{'descr': ", npy_descr<T>(), ", 'fortran_order': False, 'shape': (");
  for (int dim = 0; dim < tensor.rank(); ++dim) header += concat(tensor.size(dim), ", ");
  header += ")}";
  header.append(kNpyAlignment - 1 - (kNpyPreambleBytes + header.size()) % kNpyAlignment, ' ');
  header += '\n';
  const char version[] = {1, 0};
  const auto header_bytes = static_cast<uint16_t>(header.size());
  const TensorOf<T> on_host = tensor.to(Device::kCpu);

  OutputFile file(path);
  file.write(kNpyMagic, kNpyMagicBytes);
  file.write(version, sizeof version);
  file.write(&header_bytes, sizeof header_bytes);
  file.write(header);
  file.write(on_host.data(), on_host.bytes());
  file.commit();
}

template TensorOf<float> read_npy(const std::string&);
template TensorOf<int64_t> read_npy(const std::string&);
void require_replaceable_by_npy(const std::string& path) {
  require_replaceable(path, "a .npy file", "\x93NUMPY");
}

template void write_npy(const std::string&, const TensorOf<float>&);
template void write_npy(const std::string&, const TensorOf<int32_t>&);

}  // namespace onecu
