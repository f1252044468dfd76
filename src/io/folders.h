#pragma once

#include <string>
#include <vector>

namespace onecu {

// The names in `path`, in string order, without hidden ones: all of them, or only the folders.
std::vector<std::string> list_names(const std::string& path);
std::vector<std::string> list_folders(const std::string& path);

// Makes `path` and its parents, where they are missing.
void make_folders(const std::string& path);

}  // namespace onecu
