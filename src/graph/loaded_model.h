#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace onecu {

// A graph that was built from stored weights, with what its users need to know of it.
struct LoadedModel {
  Graph graph;
  std::vector<std::string> outputs;  // Its results, in order. The first is its prediction.
  std::string name;                  // For people, such as the name of a preset.

  // For training, by the names that Graph::list_parameters gives. A layer that is called again has
  // copies of its tensors, and `tied` names the original of each copy.
  std::set<std::string> frozen = {};
  std::map<std::string, std::string> tied = {};
  // The names of the tensors that the weights know by other names than the graph does.
  std::map<std::string, std::string> renamed = {};
  bool is_pointnet_classifier = false;

  // The choices of a preset that its tensors do not show, as they are in force. Those in the
  // weights' metadata override the defaults.
  std::map<std::string, std::string> settings = {};

  std::string stored_name(const std::string& tensor) const {
    const auto& names = tied.count(tensor) != 0 ? tied : renamed;
    return names.count(tensor) != 0 ? names.at(tensor) : tensor;
  }
};

}  // namespace onecu
