#include "programs/face/list_file.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "io/input_file.h"

namespace onecu {
namespace face {
namespace {

constexpr int64_t kMostListBytes = 1 << 30;
constexpr char kListSeparators[] = " \t,;\"";
constexpr char kFirstLineHint[] = "; a list has no header, and its paths start from its folder";

void trim_separators(std::string& text) {
  text.erase(text.find_last_not_of(kListSeparators) + 1);
  text.erase(0, text.find_first_not_of(kListSeparators));
}

// From the right, so that a path may hold separators. It leaves the path in `line`.
std::vector<double> take_numbers(std::string& line) {
  std::vector<double> numbers;
  double number = 0;
  for (size_t gap = line.find_last_of(kListSeparators);
       gap != std::string::npos && parse_number(line.substr(gap + 1), number);
       gap = line.find_last_of(kListSeparators)) {
    numbers.push_back(number);
    line.erase(gap);
    trim_separators(line);
  }
  return {numbers.rbegin(), numbers.rend()};
}

Face face_in_line(std::string line, const std::string& folder, const std::string& where,
                  const char* hint) {
  const std::vector<double> numbers = take_numbers(line);
  Face face;
  face.has_landmarks = numbers.size() == face.landmarks.size();
  require(face.has_landmarks || numbers.size() <= 1, where, "ends in ", numbers.size(),
          " numbers, not ten landmark coordinates written with decimal points");
  if (face.has_landmarks) std::copy(numbers.begin(), numbers.end(), face.landmarks.begin());
  std::replace(line.begin(), line.end(), '\\', '/');
  face.path = line[0] == '/' ? line : folder + line;
  const std::string problem = why_unreadable(face.path);
  require(problem.empty(), where, "the picture \"", face.path.substr(0, 300), "\" ", problem, hint);
  return face;
}

}  // namespace

Faces read_list_file(const std::string& path) {
  std::string text = read_file(path, kMostListBytes);
  require(text.find('\0') == std::string::npos, path, ": is not a list in UTF-8 text");
  if (text.compare(0, 3, "\xEF\xBB\xBF") == 0) text.erase(0, 3);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r') text[i] = text[i + 1] == '\n' ? ' ' : '\n';
  }
  std::istringstream lines(text);
  Faces faces;
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string where = concat(path, ": line ", ++number, ": ");
    trim_separators(line);
    if (line.empty()) continue;
    faces.push_back(face_in_line(line, path.substr(0, path.rfind('/') + 1), where,
                                 faces.empty() ? kFirstLineHint : ""));
    require(faces.back().has_landmarks == faces[0].has_landmarks, where,
            "either every line has landmarks, or none");
  }
  require(!faces.empty(), path, ": lists no pictures");
  return faces;
}

bool parse_number(const std::string& word, double& number) {
  char* end = nullptr;
  number = std::strtod(word.c_str(), &end);
  return !word.empty() && *end == '\0' && std::isfinite(number);
}

}  // namespace face
}  // namespace onecu
