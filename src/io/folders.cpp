#include "io/folders.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include "core/error.h"
#include "io/input_file.h"

namespace onecu {

std::vector<std::string> list_names(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) fail(path, ": ", std::strerror(errno));
  std::vector<std::string> names;
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<std::string> list_folders(const std::string& path) {
  std::vector<std::string> names;
  for (const std::string& name : list_names(path)) {
    if (is_folder(concat(path, "/", name))) names.push_back(name);
  }
  return names;
}

void make_folders(const std::string& path) {
  size_t end = 0;
  while (end != std::string::npos) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (mkdir(folder.c_str(), 0777) == 0) continue;
    const int cause = errno;
    require(is_folder(folder), folder, ": cannot make the folder: ", std::strerror(cause));
  }
}

}  // namespace onecu
