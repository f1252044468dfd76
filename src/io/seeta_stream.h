// The numbers, strings and blobs that SeetaFace's files are made of. All are little-endian.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>

#include "core/tensor.h"
#include "io/output_file.h"

namespace onecu {

// Checks each size against what is left of the file before it allocates anything.
class SeetaReader {
 public:
  explicit SeetaReader(const std::string& path);

  int32_t integer();
  float real();
  std::string text();  // ASCII, so that a damaged name can be shown.
  // On the host, with four dimensions, not empty, and finite.
  Tensor blob();
  void require_end() const;

  // Names the file, and the byte that was reached.
  template <class... Parts>
  void check(bool condition, const Parts&... cause) const {
    require(condition, path_, ": ", cause..., " (at byte ", position_, ")");
  }

 private:
  void read(void* to, int64_t bytes);

  std::string path_;
  std::ifstream file_;
  int64_t size_ = 0;
  int64_t position_ = 0;
};

class SeetaWriter {
 public:
  explicit SeetaWriter(const std::string& path) : file_(path) {}

  void integer(int32_t value) { file_.write(&value, sizeof value); }
  void real(float value) { file_.write(&value, sizeof value); }
  void text(const std::string& value);
  void blob(const Tensor& tensor);
  void commit() { file_.commit(); }

 private:
  OutputFile file_;
};

// feats.dat is one blob. These give and take [faces, feature size].
Tensor read_seeta_features(const std::string& path);
void write_seeta_features(const std::string& path, const Tensor& features);

}  // namespace onecu
