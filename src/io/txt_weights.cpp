#include "io/txt_weights.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <utility>
#include <vector>

#include "core/thread_pool.h"
#include "core/trace.h"
#include "io/folders.h"
#include "io/input_file.h"

namespace onecu {
namespace {

constexpr int64_t kMaxTxtBytes = int64_t{2} << 30;
constexpr size_t kTxtBytesPerTask = size_t{64} << 10;
constexpr const char* kWhiteSpace = " \t\n\v\f\r";

bool is_white_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

class NumberText {
 public:
  explicit NumberText(std::string path)
      : path_(std::move(path)), text_(read_file(path_, kMaxTxtBytes)) {
    if (text_.compare(0, 3, "\xEF\xBB\xBF") == 0) text_.replace(0, 3, 3, ' ');
  }

  std::vector<float> parse() const {
    std::vector<size_t> cuts{0};
    while (cuts.back() < text_.size()) cuts.push_back(end_of_line(cuts.back() + kTxtBytesPerTask));
    std::vector<std::vector<float>> parts(cuts.size() - 1);
    parallel_for(parts.size(), [&](int64_t i) { parts[i] = parse_lines(cuts[i], cuts[i + 1]); });
    require_whole_last_number();

    std::vector<float> values;
    for (const auto& part : parts) values.insert(values.end(), part.begin(), part.end());
    return values;
  }

 private:
  size_t end_of_line(size_t position) const {
    return std::min(text_.find('\n', position), text_.size());
  }

  std::vector<float> parse_lines(size_t position, size_t end) const {
    std::vector<float> values;
    while (position < end) {
      if (is_white_space(text_[position])) {
        ++position;
      } else if (text_[position] == '#') {
        position = end_of_line(position);
      } else {
        char* stop = nullptr;
        const double value = std::strtod(&text_[position], &stop);
        const size_t next = stop - text_.data();
        if (next < text_.size() && !is_white_space(*stop)) refuse(position, "is not a number");
        if (!(std::abs(value) <= std::numeric_limits<float>::max())) {
          refuse(position, "is not a finite float32");
        }
        values.push_back(static_cast<float>(value));
        position = next;
      }
    }
    return values;
  }

  // A "%.18e" file cut inside its last line has the right count, but has lost an exponent.
  void require_whole_last_number() const {
    constexpr size_t kExponentAt = 20;
    constexpr size_t kWidth = 24;
    const size_t first = text_.find_first_not_of('-');
    const size_t last = text_.find_last_of(kWhiteSpace) + 1;
    if (last == text_.size() || text_[last] == '#' || text_.find('e') != first + kExponentAt)
      return;
    if (text_.size() - last < kWidth + (text_[last] == '-' ? 1 : 0)) refuse(last, "is cut short");
  }

  [[noreturn]] void refuse(size_t position, const char* cause) const {
    constexpr size_t kMaxShown = 32;
    const size_t length = text_.find_first_of(kWhiteSpace, position) - position;
    std::string word = text_.substr(position, std::min(length, kMaxShown));
    std::replace_if(
        word.begin(), word.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
    fail(path_, ": line ", 1 + std::count(text_.begin(), text_.begin() + position, '\n'), ": \"",
         word, "\" ", cause, "; expected plain text with one number a line, such as -1.5e-02");
  }

  std::string path_;
  std::string text_;
};

}  // namespace

TxtWeights::TxtWeights(std::string folder) : folder_(std::move(folder)) {
  require(is_folder(folder_), folder_, ": is not a folder of txt weights");
  require(!path_exists(concat(folder_, "/", kIncompleteMarker)), folder_,
          ": its txt weights may be a mix of two sets, since the program that wrote them did not "
          "finish (it left ",
          kIncompleteMarker, "); write them again, as onecu train --resume does");
}

bool TxtWeights::contains(const std::string& name) const { return path_exists(path_of(name)); }

std::vector<std::string> TxtWeights::names() const {
  std::vector<std::string> found;
  for (const std::string& file : list_names(folder_)) {
    const size_t dot = file.rfind('.');
    if (dot != std::string::npos && file.substr(dot) == ".txt")
      found.push_back(file.substr(0, dot));
  }
  return found;
}

ModelMetadata TxtWeights::metadata() const {
  constexpr int64_t kMaxMetadataBytes = int64_t{16} << 20;
  const std::string path = concat(folder_, "/", kMetadataFile);
  if (!path_exists(path)) return {};
  return ModelMetadata::from_text(read_file(path, kMaxMetadataBytes), path);
}

StoredTensor TxtWeights::read(const std::string& name) const {
  const TraceRange range("read weights");
  require(contains(name), folder_, ": tensor ", name, " is missing: there is no ", name, ".txt");
  return {NumberText(path_of(name)).parse(), {}};
}

}  // namespace onecu
