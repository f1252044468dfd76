// Files that appear whole or not at all.
#pragma once

#include <cstddef>
#include <cstdio>
#include <functional>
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
  // Ends the writing, so that a full disk shows before anything is replaced. commit() may follow.
  void close();
  void commit();

 private:
  std::string path_;
  std::string temporary_;  // Empty if there is none.
  std::FILE* file_ = nullptr;
};

// Throws if an OutputFile at `path` would, so that a long run can fail before it starts.
void require_writable(const std::string& path);

// The same, and it also throws if `path` is a file with content that is not of this `kind`, such as
// "a WAV file". `is_of_kind` may throw an Error in place of returning false, as a reader does.
void require_replaceable(const std::string& path, const char* kind,
                         const std::function<bool()>& is_of_kind);

// The same for a kind of file that has `signature` at the byte `offset`.
void require_replaceable(const std::string& path, const char* kind, const std::string& signature,
                         size_t offset = 0);

bool is_same_file(const std::string& first, const std::string& second);

}  // namespace onecu
