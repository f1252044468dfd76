#include "io/output_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "core/error.h"
#include "io/input_file.h"

namespace onecu {
namespace {

void check_write(bool succeeded, const std::string& path) {
  if (!succeeded) fail(path, ": cannot write: ", std::strerror(errno));
}

bool is_device_or_pipe(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

// A rename would replace a symbolic link, not the file that it points to.
std::string without_links(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) != nullptr ? resolved : path;
}

}  // namespace

OutputFile::OutputFile(const std::string& path) : path_(path) {
  if (!is_device_or_pipe(path)) {
    require(access((path + "/.").c_str(), F_OK) != 0, path, ": cannot write: it is a folder");
    path_ = without_links(path);
    temporary_ = concat(path_, ".tmp", getpid());
  }
  file_ = std::fopen((temporary_.empty() ? path_ : temporary_).c_str(), "wb");
  check_write(file_ != nullptr, path);
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void OutputFile::write(const void* bytes, size_t count) {
  check_write(count == 0 || std::fwrite(bytes, 1, count, file_) == count, path_);
}

void OutputFile::flush_to_disk() {
  check_write(std::fflush(file_) == 0 && (temporary_.empty() || fsync(fileno(file_)) == 0), path_);
}

void OutputFile::close() {
  if (file_ == nullptr) return;
  const int status = std::fclose(file_);
  file_ = nullptr;
  check_write(status == 0, path_);
}

void OutputFile::commit() {
  close();
  check_write(temporary_.empty() || std::rename(temporary_.c_str(), path_.c_str()) == 0, path_);
  temporary_.clear();
}

void require_writable(const std::string& path) {
  if (is_device_or_pipe(path)) return;  // Closing a pipe would end its reader.
  const OutputFile discarded(path);
}

void require_replaceable(const std::string& path, const char* kind,
                         const std::function<bool()>& is_of_kind) {
  require_writable(path);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) return;
  const auto is_replaceable = [&] {
    try {
      return is_of_kind();
    } catch (const Error&) {
      return false;
    }
  };
  require(is_replaceable(), path, ": is not ", kind,
          ", and the output would overwrite it; choose another name, or delete it first");
}

void require_replaceable(const std::string& path, const char* kind, const std::string& signature,
                         size_t offset) {
  require_replaceable(path, kind, [&] {
    return read_start(path, offset + signature.size()).find(signature, offset) == offset;
  });
}

bool is_same_file(const std::string& first, const std::string& second) {
  // A file that does not exist yet is known by its folder.
  const auto place_of = [](const std::string& given) {
    const std::string path = without_links(given);
    const size_t name = path.rfind('/') + 1;
    return without_links(path.substr(0, name) + ".") + "/" + path.substr(name);
  };
  return place_of(first) == place_of(second);
}

}  // namespace onecu
