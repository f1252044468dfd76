// Files that appear whole or not at all.
#pragma once

#include <cstddef>
#include <cstdio>
#include <string>

namespace onecu {

// Writes under a temporary name, which commit() renames. Until then an older file is untouched.
// A device or a pipe, such as /dev/stdout, is written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(const void* bytes, size_t count);
  void write(const std::string& text) { write(text.data(), text.size()); }
  // Before commit(), it makes the file outlast a power cut too.
  void flush_to_disk();
  void commit();

 private:
  std::string path_;
  std::string temporary_;  // Empty if there is none.
  std::FILE* file_ = nullptr;
};

// Throws if an OutputFile at `path` would, so that a long run can fail before it starts.
void require_writable(const std::string& path);

bool is_same_file(const std::string& first, const std::string& second);

}  // namespace onecu
