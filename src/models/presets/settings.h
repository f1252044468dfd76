// A preset's settings as text, which is how weights remember them. Each reader leaves its value
// alone if the setting is absent, and throws, naming the setting, if it is malformed.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace onecu {

using PresetSettings = std::map<std::string, std::string>;

// A number for each scale of each level, written as "0.1/0.2,0.4/0.8".
using LevelTable = std::vector<std::vector<double>>;

void read_setting(const PresetSettings& settings, const std::string& name, bool& value);
void read_setting(const PresetSettings& settings, const std::string& name, LevelTable& table);

std::string setting_text(bool value);
std::string setting_text(const LevelTable& table);

}  // namespace onecu
