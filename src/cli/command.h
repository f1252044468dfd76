// Commands and their flags. One table of flags drives both the parsing and --help.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <vector>

namespace onecu {

struct Flag {
  const char* name;
  // What --help calls the value; "" for a switch. A list such as "cpu|cuda" is enforced, and
  // one that ends in "..." takes several words.
  const char* value;
  const char* help;
};

// The flags given as `--name value` or `--name=value`. Unknown and repeated ones are refused.
class Arguments {
 public:
  Arguments(const std::vector<Flag>& flags, const std::vector<std::string>& words);

  bool has(const char* name) const { return values_.count(name) != 0; }

  // Throws if the flag is absent.
  const std::string& text(const char* name) const;
  const std::vector<std::string>& texts(const char* name) const;
  std::string text_or(const char* name, const char* fallback) const {
    return has(name) ? text(name) : fallback;
  }

  // A whole number from `low` to `high`.
  int64_t integer(const char* name, int64_t low, int64_t high) const;
  int64_t integer_or(const char* name, int64_t fallback, int64_t low, int64_t high) const {
    return has(name) ? integer(name, low, high) : fallback;
  }

  // Throws "FLAG does not go with CONTEXT" if one of `names` was given.
  void forbid(std::initializer_list<const char*> names, const std::string& context) const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  const char* name;
  const char* summary;
  const char* usage;
  std::vector<Flag> flags;
  void (*run)(const Arguments&);
};

inline bool is_help_flag(const std::string& word) { return word == "--help" || word == "-h"; }

// Prints the command's help if `words` ask for it, and else runs it.
void run_command(const Command& command, const std::vector<std::string>& words,
                 const char* program = "onecu");

// Runs the command that the first of `words` names on the others. Returns false if it names none.
bool run_named_command(const std::vector<Command>& commands, const std::vector<std::string>& words,
                       const char* program);

// Such as "infer, train or info", for a message.
std::string list_commands(const std::vector<Command>& commands);

// The part of a program's --help that gives each command's summary.
void print_commands(const std::vector<Command>& commands);

}  // namespace onecu
