#include "programs/speech/norm_file.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "core/error.h"
#include "io/output_file.h"
#include "programs/speech/words.h"

namespace onecu {

void FeatureNorm::apply(float* frames, int64_t count) const {
  for (int64_t frame = 0; frame < count; ++frame, frames += width()) {
    for (int64_t i = 0; i < width(); ++i) frames[i] = (frames[i] - means[i]) * multipliers[i];
  }
}

FeatureNorm read_norm_file(const std::string& path, int64_t width) {
  std::vector<TextLine> lines = read_lines(path);
  // A title may be any text, or empty. Other empty lines do not count.
  const auto is_empty = [](const TextLine& line) { return line.text.empty(); };
  while (!lines.empty() && is_empty(lines.back())) lines.pop_back();
  const auto expected = static_cast<size_t>(2 * width + 2);
  if (lines.size() > expected)
    lines.erase(std::remove_if(lines.begin(), lines.end(), is_empty), lines.end());
  require(lines.size() == expected, path, ": has ", lines.size(), " lines, but frames of ", width,
          " values need ", expected, ": a title, the means, a title and the multipliers");
  const auto value_at = [&](int64_t line) {
    return parse_number<float>(concat(path, ": line ", lines[line].number), lines[line].text);
  };
  FeatureNorm norm;
  for (int64_t i = 0; i < width; ++i) norm.means.push_back(value_at(1 + i));
  for (int64_t i = 0; i < width; ++i) norm.multipliers.push_back(value_at(2 + width + i));
  return norm;
}

void write_norm_file(const std::string& path, const FeatureNorm& norm) {
  std::ostringstream text;
  text << std::setprecision(9);
  for (const std::vector<float>* values : {&norm.means, &norm.multipliers}) {
    text << "vec " << norm.width() << '\n';
    for (const float value : *values) text << value << '\n';
  }
  OutputFile file(path);
  file.write(text.str());
  file.commit();
}

}  // namespace onecu
