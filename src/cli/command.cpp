#include "cli/command.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <sstream>

#include "core/error.h"

namespace onecu {
namespace {

void require_allowed_value(const Flag& flag, const std::string& value) {
  const std::string choices = flag.value;
  if (choices.find('|') == std::string::npos) return;
  require(value.find('|') == std::string::npos &&
              concat('|', choices, '|').find(concat('|', value, '|')) != std::string::npos,
          flag.name, " must be one of ", choices, ", not \"", value, "\"");
}

}  // namespace

Arguments::Arguments(const std::vector<Flag>& flags, const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    const std::string name = words[i].substr(0, equals);
    const auto flag =
        std::find_if(flags.begin(), flags.end(), [&](const Flag& f) { return name == f.name; });
    require(flag != flags.end(), "unknown flag \"", name, "\"; see --help");
    require(!has(flag->name), name, " is given twice");
    std::vector<std::string>& values = values_[name];
    if (*flag->value == '\0') {
      require(equals == std::string::npos, name, " takes no value");
      values.emplace_back();
      continue;
    }
    const auto next_is_value = [&] {
      return i + 1 < words.size() && words[i + 1].compare(0, 2, "--") != 0;
    };
    require(equals != std::string::npos || next_is_value(), name, " needs a value: ", flag->value);
    values.push_back(equals != std::string::npos ? words[i].substr(equals + 1) : words[++i]);
    require_allowed_value(*flag, values[0]);
    const bool takes_several = std::string(flag->value).find("...") != std::string::npos;
    while (takes_several && next_is_value()) values.push_back(words[++i]);
  }
}

const std::string& Arguments::text(const char* name) const { return texts(name)[0]; }

const std::vector<std::string>& Arguments::texts(const char* name) const {
  require(has(name), name, " is required; see --help");
  return values_.at(name);
}

int64_t Arguments::integer(const char* name, int64_t low, int64_t high) const {
  std::istringstream digits(text(name));
  int64_t value = 0;
  const bool is_whole = digits >> std::noskipws >> value && digits.eof();
  require(is_whole && value >= low && value <= high, name, " must be a whole number from ", low,
          " to ", high, ", not \"", text(name), "\"");
  return value;
}

void Arguments::forbid(std::initializer_list<const char*> names, const std::string& context) const {
  for (const char* name : names) require(!has(name), name, " does not go with ", context);
}

void run_command(const Command& command, const std::vector<std::string>& words,
                 const char* program) {
  if (std::none_of(words.begin(), words.end(), is_help_flag)) {
    return command.run(Arguments(command.flags, words));
  }
  std::printf("usage: %s %s%s\n\n%s\n", program, command.name, command.usage, command.summary);
  if (!command.flags.empty()) std::printf("\nflags:\n");
  for (const Flag& flag : command.flags) {
    // A flag that fills its column gets a line of its own, as does each line of its help.
    constexpr size_t kColumn = 30;
    const std::string new_line = "\n  " + std::string(kColumn, ' ');
    std::string text = concat(flag.name, ' ', flag.value);
    text += text.size() + 2 <= kColumn ? std::string(kColumn - text.size(), ' ') : new_line;
    for (const char* c = flag.help; *c != 0; ++c)
      text += *c == '\n' ? new_line : std::string(1, *c);
    std::printf("  %s\n", text.c_str());
  }
}

bool run_named_command(const std::vector<Command>& commands, const std::vector<std::string>& words,
                       const char* program) {
  for (const Command& command : commands) {
    if (words.empty() || words[0] != command.name) continue;
    run_command(command, {words.begin() + 1, words.end()}, program);
    return true;
  }
  return false;
}

std::string list_commands(const std::vector<Command>& commands) {
  std::string names;
  for (const Command& command : commands) {
    if (!names.empty()) names += &command == &commands.back() ? " or " : ", ";
    names += command.name;
  }
  return names;
}

void print_commands(const std::vector<Command>& commands) {
  size_t width = 0;
  for (const Command& command : commands) width = std::max(width, std::strlen(command.name) + 2);
  std::printf("commands, each with its own --help:\n");
  for (const Command& command : commands) {
    std::printf("  %-*s%s\n", static_cast<int>(width), command.name, command.summary);
  }
}

}  // namespace onecu
