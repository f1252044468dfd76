#include "io/input_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"

namespace onecu {

bool path_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool is_folder(const std::string& path) { return !path.empty() && path_exists(path + "/."); }

std::string why_unreadable(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || access(path.c_str(), R_OK) != 0) {
    return errno == ENOENT ? "does not exist" : std::strerror(errno);
  }
  if (S_ISDIR(status.st_mode)) return "is a folder";
  return S_ISREG(status.st_mode) ? "" : "is not a file";
}

std::string read_file(const std::string& path, int64_t max_bytes) {
  const std::string problem = why_unreadable(path);
  require(problem.empty(), path, ": ", problem);
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const int64_t size = file.tellg();
  require(size <= max_bytes, path, ": has ", size, " bytes; the limit is ", max_bytes);
  require(file.seekg(0).good(), path, ": cannot be opened");
  std::string bytes(size, '\0');
  require(file.read(&bytes[0], size).good(), path, ": cannot be read");
  return bytes;
}

std::string read_start(const std::string& path, size_t bytes) {
  std::string start(bytes, '\0');
  start.resize(std::ifstream(path, std::ios::binary).read(&start[0], bytes).gcount());
  return start;
}

}  // namespace onecu
