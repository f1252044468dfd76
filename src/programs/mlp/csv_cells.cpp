#include "programs/mlp/csv_cells.h"

#include <csv.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <memory>

#include "core/error.h"
#include "io/input_file.h"

namespace onecu {

CsvCells::CsvCells(const std::string& path) {
  constexpr int64_t kMaxBytes = int64_t{2} << 30;
  constexpr size_t kSampleBytes = size_t{1} << 20;
  std::string bytes = read_file(path, kMaxBytes);
  require(bytes.find('\0') == std::string::npos, path,
          ": is not UTF-8 text; save it as \"CSV UTF-8\"");
  if (bytes.compare(0, 3, "\xEF\xBB\xBF") == 0) bytes.erase(0, 3);

  // The separator that gives the most rows one width. The comma is last, as it may be a decimal
  // one.
  size_t most_rows = 0;
  for (const char candidate : {'\t', ';', '|', ','}) {
    CsvCells sample;
    sample.split(bytes.data(), std::min(bytes.size(), kSampleBytes), candidate);
    const auto usual = sample.usual_width();
    if (usual.first > 1 && usual.second > most_rows) {
      separator_ = candidate;
      most_rows = usual.second;
    }
  }
  const bool closed = split(bytes.data(), bytes.size(), separator_);
  require(closed, path, ": row ", open_row_.number, " opens a quote that is never closed");
  require(!rows_.empty(), path, ": is empty");

  if (usual_width().first == 1) return;
  const auto is_title = [&](const Row& row) {
    const std::string first = text(row, 0);
    return row.filled == 1 && first.find_first_not_of("0123456789+-.,eE") != std::string::npos;
  };
  rows_.erase(rows_.begin(), std::find_if_not(rows_.begin(), rows_.end() - 1, is_title));
}

bool CsvCells::split(const char* bytes, size_t count, char separator) {
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, 1 << 20);
  const auto on_cell = [](void* cell, size_t length, void* self) {
    static_cast<CsvCells*>(self)->add_cell(static_cast<const char*>(cell), length);
  };
  const auto on_row = [](int terminator, void* self) {
    static_cast<CsvCells*>(self)->end_row(terminator);
  };
  require(csv_parse(&parser, bytes, count, on_cell, on_row, this) == count, "out of host memory");
  // One more line end finishes the last row, unless it falls inside quotes.
  last_terminator_ = 0;
  csv_parse(&parser, "\n", 1, on_cell, on_row, this);
  return last_terminator_ != 0;
}

void CsvCells::add_cell(const char* bytes, size_t count) {
  const auto is_space = [](unsigned char c) { return std::isspace(c) != 0; };
  const char* first = std::find_if_not(bytes, bytes + count, is_space);
  const char* end = bytes + count;
  while (end > first && is_space(end[-1])) --end;
  starts_.push_back(static_cast<uint32_t>(text_.size()));
  text_.append(first, end).push_back('\0');
  ++open_row_.cells;
  if (end > first) open_row_.filled = open_row_.cells;
}

void CsvCells::end_row(int terminator) {
  const bool ends_crlf = terminator == '\n' && last_terminator_ == '\r' && open_row_.cells == 0;
  last_terminator_ = terminator;
  if (ends_crlf) return;
  if (open_row_.filled > 0) rows_.push_back(open_row_);
  open_row_ = {open_row_.number + 1, starts_.size(), 0, 0};
}

std::pair<size_t, size_t> CsvCells::usual_width() const {
  std::map<size_t, size_t> counts;
  for (const Row& row : rows_) ++counts[row.cells];
  std::pair<size_t, size_t> usual{0, 0};
  for (const auto& count : counts) {
    if (count.second >= usual.second) usual = count;
  }
  return usual;
}

}  // namespace onecu
