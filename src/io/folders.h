#pragma once

#include <string>
#include <vector>

namespace onecu {

// The names of the folders in `path`, in string order, without hidden ones.
std::vector<std::string> list_folders(const std::string& path);

// Makes `path` and its parents, where they are missing.
void make_folders(const std::string& path);

}  // namespace onecu
