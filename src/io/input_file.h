// Finding and reading files. C++14 has no <filesystem>.
#pragma once

#include <cstdint>
#include <string>

namespace onecu {

bool path_exists(const std::string& path);
bool is_folder(const std::string& path);

// Why `path` is not a file that can be read, such as "is a folder"; or "" if it is one.
std::string why_unreadable(const std::string& path);

// The whole file. Throws if it is unreadable or larger than `max_bytes`.
std::string read_file(const std::string& path, int64_t max_bytes);

// The first `bytes` of the file, or as many as can be read.
std::string read_start(const std::string& path, size_t bytes);

}  // namespace onecu
