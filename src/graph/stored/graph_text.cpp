#include "graph/stored/graph_text.h"

#include <cmath>
#include <sstream>

namespace onecu {
namespace {

constexpr const char* kGraphTitle = "onecu-graph 1";

template <class Number>
bool reads_whole(const std::string& text, Number& value) {
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  return stream >> value && stream.eof();
}

int64_t bounded_integer(const std::string& key, const std::string& text, int64_t least) {
  int64_t value = 0;
  require(reads_whole(text, value) && value >= least && value <= kMaxRowElements, key,
          " must hold whole numbers from ", least, " to ", kMaxRowElements, ", not \"", text, "\"");
  return value;
}

int earlier_node(const std::string& word, size_t nodes) {
  size_t number = 0;
  require(
      word.size() > 1 && word[0] == '%' && reads_whole(word.substr(1), number) && number < nodes,
      "\"", word, "\" is not an earlier node");
  return static_cast<int>(number);
}

StoredNode read_node(std::istream& words, size_t number) {
  StoredNode node;
  std::string word;
  require(words >> word >> node.kind && word == "=", "expected \"%", number, " = KIND\"");
  while (words >> word) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) {
      node.inputs.push_back(earlier_node(word, number));
    } else {
      node.settings.add(word.substr(0, equals), word.substr(equals + 1));
    }
  }
  return node;
}

void read_graph_line(const std::string& line, GraphText& graph) {
  std::istringstream words(line);
  std::string first;
  if (!(words >> first) || first == "call") return;
  if (first == "output") {
    std::string name, value, rest;
    require(words >> name >> value && !(words >> rest), "expected \"output NAME %NODE\"");
    graph.outputs.emplace_back(name, earlier_node(value, graph.nodes.size()));
    return;
  }
  const size_t number = graph.nodes.size();
  require(number < kMaxStoredNodes, "a graph has at most ", kMaxStoredNodes, " nodes");
  require(first == concat('%', number), "expected node %", number, ", not \"", first.substr(0, 40),
          "\"");
  graph.nodes.push_back(read_node(words, number));
}

}  // namespace

void NodeSettings::add(const std::string& key, const std::string& value) {
  require(values_.emplace(key, value).second, key, " is given twice");
}

std::string NodeSettings::text(const std::string& key) const {
  require(has(key) && !values_.at(key).empty(), "the setting ", key, " is missing");
  read_.insert(key);
  return values_.at(key);
}

std::vector<std::string> NodeSettings::words(const std::string& key) const {
  std::vector<std::string> result;
  std::istringstream list(text(key));
  for (std::string word; std::getline(list, word, ',');) result.push_back(word);
  return result;
}

float NodeSettings::number(const std::string& key, float fallback) const {
  return has(key) ? static_cast<float>(precise_number(key)) : fallback;
}

double NodeSettings::precise_number(const std::string& key) const {
  const std::string value = text(key);
  if (value == "inf" || value == "-inf") return value == "inf" ? INFINITY : -INFINITY;
  double result = 0;
  require(reads_whole(value, result), key, " must be a number, not \"", value, "\"");
  return result;
}

int64_t NodeSettings::integer(const std::string& key, int64_t least) const {
  return bounded_integer(key, text(key), least);
}

std::vector<int32_t> NodeSettings::integers(const std::string& key) const {
  std::vector<int32_t> result;
  for (const std::string& word : words(key)) {
    const size_t colon = word.find(':');
    const int64_t first = bounded_integer(key, word.substr(0, colon), 0);
    const int64_t end = colon == std::string::npos
                            ? first + 1
                            : bounded_integer(key, word.substr(colon + 1), first);
    require(static_cast<int64_t>(result.size()) + end - first <= kMaxRowElements, key,
            " lists more than ", kMaxRowElements, " numbers");
    for (int64_t value = first; value < end; ++value) result.push_back(static_cast<int32_t>(value));
  }
  return result;
}

Shape NodeSettings::shape(const std::string& key) const {
  Shape result;
  for (const std::string& word : words(key)) {
    require(result.rank() + 1 < kMaxRank, "a row has at most ", kMaxRank - 1, " dimensions");
    result = result.inserted(-1, bounded_integer(key, word, 1));
    require(result.elements() <= kMaxRowElements, "a row has at most ", kMaxRowElements,
            " elements");
  }
  return result;
}

void NodeSettings::require_all_read() const {
  for (const auto& setting : values_) {
    require(read_.count(setting.first) != 0, "the setting ", setting.first, " is unknown");
  }
}

GraphText::GraphText(const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  std::getline(lines, line);
  require(line == kGraphTitle, "it starts with \"", line.substr(0, 40), "\", not \"", kGraphTitle,
          "\"; is it from a newer onecu?");
  for (int number = 2; std::getline(lines, line) && line != "end"; ++number) {
    try {
      read_graph_line(line, *this);
    } catch (const Error& error) {
      fail("line ", number, ": ", error.what());
    }
  }
  require(!lines.fail(), "it is cut short, before the line \"end\"");
  require(!(lines >> line), "it goes on after the line \"end\"");
  require(!outputs.empty(), "it has no output");
}

}  // namespace onecu
