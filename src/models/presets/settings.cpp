#include "models/presets/settings.h"

#include <sstream>

#include "core/error.h"

namespace onecu {

void read_setting(const PresetSettings& settings, const std::string& name, bool& value) {
  if (settings.count(name) == 0) return;
  const std::string& text = settings.at(name);
  require(text == "yes" || text == "no", "the setting ", name, " is yes or no, not \"", text, "\"");
  value = text == "yes";
}

void read_setting(const PresetSettings& settings, const std::string& name, LevelTable& table) {
  if (settings.count(name) == 0) return;
  std::istringstream text(settings.at(name) + ";");
  text.imbue(std::locale::classic());
  table.clear();
  for (char separator = ','; separator != ';' || text.peek() != EOF;) {
    if (separator == ',') table.emplace_back();
    const bool goes_on = separator == ',' || separator == '/';
    double number = 0;
    require(goes_on && text >> number >> separator && number > 0, "the setting ", name,
            " takes positive numbers, with a comma between levels and a slash between the scales "
            "of a level, not \"",
            settings.at(name), "\"");
    table.back().push_back(number);
  }
}

std::string setting_text(bool value) { return value ? "yes" : "no"; }

std::string setting_text(const LevelTable& table) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(15);
  for (size_t level = 0; level < table.size(); ++level) {
    for (size_t scale = 0; scale < table[level].size(); ++scale)
      text << (scale > 0 ? "/" : (level > 0 ? "," : "")) << table[level][scale];
  }
  return text.str();
}

}  // namespace onecu
