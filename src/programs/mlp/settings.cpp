#include "programs/mlp/settings.h"

#include <sstream>

namespace onecu {

MlpMath mlp_math(const Arguments& arguments) {
  return mlp_math_named(arguments.text_or("--math", "fp32"));
}

int64_t mlp_batch(const Arguments& arguments) {
  return arguments.integer_or("--batch", 1024, 1, 1 << 20);
}

MlpWidths mlp_widths(const Arguments& arguments, int64_t inputs, int64_t outputs) {
  constexpr size_t kMostHiddenLayers = 100;
  constexpr int64_t kMostWeights = int64_t{1} << 30;
  const std::string hidden = arguments.text_or("--hidden", "256,256,256");
  MlpWidths widths{inputs};
  if (hidden != "none") {
    for (const std::string& item : split_at_commas(hidden)) {
      std::istringstream digits(item);
      int64_t width = 0;
      require(digits >> width && digits.eof() && width >= 1 && width <= kMaxWidth,
              "--hidden must be none, or widths from 1 to ", kMaxWidth, " such as 64,32, not \"",
              hidden, "\"");
      widths.push_back(width);
    }
  }
  widths.push_back(outputs);
  int64_t weights = 0;
  for (size_t i = 1; i < widths.size(); ++i) weights += widths[i - 1] * widths[i];
  require(widths.size() - 2 <= kMostHiddenLayers && weights <= kMostWeights, "--hidden allows ",
          kMostHiddenLayers, " layers and ", kMostWeights, " weights at most");
  return widths;
}

std::vector<std::string> split_at_commas(const std::string& list) {
  std::istringstream text(list + ",");
  std::vector<std::string> items;
  for (std::string item; std::getline(text, item, ',');) items.push_back(item);
  return items;
}

}  // namespace onecu
