#include "programs/mlp/table.h"

#include <algorithm>
#include <cctype>
#include <cfloat>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <utility>

#include "core/error.h"

namespace onecu {
namespace {

// Plain decimal notation only: strtod alone would also take "nan", "inf" and hexadecimal.
bool read_decimal(std::string text, char mark, double& value) {
  const char* allowed = mark == ',' ? "0123456789+-eE," : "0123456789+-eE.";
  if (text.empty() || std::strspn(text.c_str(), allowed) != text.size()) return false;
  std::replace(text.begin(), text.end(), ',', '.');
  char* end = nullptr;
  value = std::strtod(text.c_str(), &end);
  return *end == '\0';
}

bool is_decimal(const char* text, char mark) {
  double ignored = 0;
  return read_decimal(text, mark, ignored);
}

// Such as 1,234 or 1.234. `text` is a decimal with either mark.
bool could_be_thousands(const char* text) {
  text += std::strspn(text, "+-");
  const size_t before = std::strcspn(text, ",.");
  return *text != '0' && before >= 1 && before <= 3 && std::strlen(text) == before + 4;
}

std::string plain_name(const std::string& text) {
  std::istringstream words(text);
  std::string name;
  for (std::string word; words >> word;) name += (name.empty() ? "" : " ") + word;
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

std::string in_quotes(const std::string& text) {
  constexpr size_t kShown = 40;
  return concat('"', text.substr(0, kShown), text.size() > kShown ? "...\"" : "\"");
}

}  // namespace

std::vector<Flag> with_table_flags(std::vector<Flag> flags) {
  flags.insert(flags.end(),
               {{"--header", "yes|no", "default: yes if the first row holds no number"},
                {"--decimal", "point|comma", "default: whichever the cells show"}});
  return flags;
}

Table::Table(std::string path, const Arguments& arguments)
    : path_(std::move(path)),
      cells_(path_),
      decimal_(arguments.text_or("--decimal", "")),
      width_(cells_.rows()[0].filled) {
  const CsvCells::Row& top = cells_.rows()[0];
  if (arguments.has("--header") ? arguments.text("--header") == "yes" : starts_with_names()) {
    first_row_ = 1;
    for (size_t column = 0; column < width_; ++column) {
      names_.push_back(plain_name(cells_.text(top, column)));
    }
  }
  require(rows() > 0, path_, ": has a header and no rows");
  for (const CsvCells::Row& row : cells_.rows()) {
    require(row.filled <= width_ && row.cells >= width_, path_, ": row ", row.number, " has ",
            row.cells < width_ ? row.cells : row.filled, " cells, and row ", top.number, " has ",
            width_);
  }
}

bool Table::starts_with_names() const {
  const CsvCells::Row& top = cells_.rows()[0];
  std::vector<size_t> texts;
  size_t numbers = 0, own_numbers = 0;
  for (size_t column = 0; column < width_; ++column) {
    const char* text = cells_.text(top, column);
    if (is_decimal(text, '.') || is_decimal(text, ',')) {
      ++numbers;
      if (text == std::to_string(column)) ++own_numbers;
    } else if (*text != '\0') {
      texts.push_back(column);
    }
  }
  const char* advice = "; pass --header yes if this row names the columns, or --header no";
  require(own_numbers < width_ || width_ < 3, path_, ": row ", top.number,
          " counts 0, 1, 2, as pandas' header does", advice);
  if (numbers > 0 && !texts.empty()) {
    refuse(top, texts[0], concat("is not a number, but other cells of the row are", advice));
  }
  return numbers == 0;
}

size_t Table::find(const std::string& word) const {
  const std::string name = plain_name(word);
  const bool is_number = !name.empty() && name.find_first_not_of("0123456789") == std::string::npos;
  if (!is_number || std::count(names_.begin(), names_.end(), name) > 0) return find_name(name);
  const size_t number = std::strtoull(name.c_str(), nullptr, 10);
  require(number >= 1 && number <= width_, path_, ": has columns 1 to ", width_, ", and no column ",
          name);
  return number - 1;
}

size_t Table::find_name(const std::string& name) const {
  require(!names_.empty(), path_, ": has no header, so give column ", in_quotes(name),
          " by its number, from 1");
  const auto count = std::count(names_.begin(), names_.end(), name);
  require(count < 2, path_, ": has ", count, " columns named ", in_quotes(name));
  if (count == 1) return std::find(names_.begin(), names_.end(), name) - names_.begin();
  constexpr size_t kListed = 20;
  std::string known;
  for (size_t i = 0; i < std::min(width_, kListed); ++i) known += in_quotes(names_[i]) + " ";
  fail(path_, ": has no column ", in_quotes(name), "; it has ", known, "(", width_, " in all)");
}

bool Table::has_decimal_commas(const std::vector<size_t>& columns) const {
  if (!decimal_.empty()) return decimal_ == "comma";
  // Semicolons come from countries where 1.234 is a thousand and more.
  bool points_are_decimal = cells_.separator() != ';';
  const CsvCells::Row* doubtful_row = nullptr;
  size_t doubtful_column = 0;
  for (size_t index = first_row_; index < cells_.rows().size(); ++index) {
    const CsvCells::Row& row = cells_.rows()[index];
    for (const size_t column : columns) {
      const char* text = cells_.text(row, column);
      if (std::strchr(text, ',') != nullptr && is_decimal(text, ',') && !could_be_thousands(text))
        return true;
      if (points_are_decimal || std::strchr(text, '.') == nullptr || !is_decimal(text, '.'))
        continue;
      points_are_decimal = !could_be_thousands(text);
      if (doubtful_row != nullptr) continue;
      doubtful_row = &row;
      doubtful_column = column;
    }
  }
  if (!points_are_decimal && doubtful_row != nullptr) {
    refuse(*doubtful_row, doubtful_column,
           "may have a thousands separator; pass --decimal point if it is a decimal one, or save "
           "the file without them");
  }
  return false;
}

std::vector<double> Table::numbers(const std::vector<size_t>& columns) const {
  const char mark = has_decimal_commas(columns) ? ',' : '.';
  std::vector<double> values;
  values.reserve(rows() * columns.size());
  for (size_t index = first_row_; index < cells_.rows().size(); ++index) {
    const CsvCells::Row& row = cells_.rows()[index];
    for (const size_t column : columns) {
      const char* text = cells_.text(row, column);
      double value = 0;
      if (read_decimal(text, mark, value)) {
        if (std::abs(value) > FLT_MAX) refuse(row, column, "is too large for float32");
        values.push_back(value);
      } else if (mark == '.' && is_decimal(text, ',')) {
        refuse(row, column,
               "has a comma; pass --decimal comma if it is a decimal one, or save the file without "
               "thousands separators");
      } else if (mark == ',' && is_decimal(text, '.')) {
        refuse(row, column, "has a point, and the file's decimal mark is the comma");
      } else {
        refuse(row, column, *text == '\0' ? "is empty" : "is not a number");
      }
    }
  }
  return values;
}

void Table::refuse(const CsvCells::Row& row, size_t column, const std::string& cause) const {
  const std::string text = cells_.text(row, column);
  fail(path_, ": row ", row.number, ", column ", column + 1,
       names_.empty() ? "" : " (" + in_quotes(names_[column]) + ")", ": ",
       text.empty() ? "the cell" : in_quotes(text), " ", cause);
}

}  // namespace onecu
