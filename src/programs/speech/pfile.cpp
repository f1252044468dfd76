#include "programs/speech/pfile.h"

#include <endian.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "io/input_file.h"

namespace onecu {
namespace {

constexpr int64_t kPfileHeaderBytes = 32768;
constexpr int64_t kMaxPfileFrames = std::numeric_limits<int32_t>::max();

void write_big_endian(OutputFile& file, std::vector<uint32_t> words) {
  for (uint32_t& word : words) word = htobe32(word);
  file.write(words.data(), words.size() * 4);
}

}  // namespace

Pfile::Pfile(std::string path) : path_(std::move(path)) {
  const std::string problem = why_unreadable(path_);
  require(problem.empty(), path_, ": ", problem);
  file_.reset(std::fopen(path_.c_str(), "rb"));
  require(file_ != nullptr, path_, ": cannot be opened");
  read_header();
  const int64_t sentences = header_count("-num_sentences", 1, kMaxPfileFrames);
  const int64_t frames = header_count("-num_frames", 1, kMaxPfileFrames);
  width_ = header_count("-num_features", 1, kMaxFrameWidth);
  labels_ = header_count("-num_labels", 0, kMaxFrameWidth);

  const int64_t bytes = lseek(fileno(file_.get()), 0, SEEK_END);
  const int64_t rows_end = kPfileHeaderBytes + 4 * frames * row_words();
  if (bytes == rows_end && header("-sent_table_data").empty() && sentences <= frames) {
    rebuild_index(sentences, frames);
  } else {
    const int64_t needed = rows_end + 4 * (sentences + 1);
    require(bytes >= needed, path_, ": is cut short: it has ", bytes, " of ", needed, " bytes");
    read_index(sentences, frames);
  }
}

void Pfile::read_header() {
  std::string text(kPfileHeaderBytes, '\0');
  text.resize(std::fread(&text[0], 1, text.size(), file_.get()));
  std::istringstream lines(text.substr(0, text.find('\0')));
  for (std::string line; std::getline(lines, line);) {
    const size_t space = line.find(' ');
    if (space != std::string::npos) header_[line.substr(0, space)] = line.substr(space + 1);
  }
  require(header("-pfile_header") == "version 0 size 32768", path_,
          ": is not a pfile; it should start with \"-pfile_header version 0 size 32768\"");
}

std::string Pfile::header(const std::string& name) const {
  const auto found = header_.find(name);
  return found == header_.end() ? "" : found->second;
}

int64_t Pfile::header_count(const char* name, int64_t low, int64_t high) const {
  int64_t count = 0;
  std::istringstream text(header(name));
  require(text >> count && count >= low && count <= high, path_, ": the header needs ", name,
          ", from ", low, " to ", high);
  return count;
}

void Pfile::read_index(int64_t sentences, int64_t frames) {
  const std::vector<uint32_t> words = read_words(frames * row_words(), sentences + 1);
  index_.assign(words.begin(), words.end());
  require(index_[0] == 0 && index_.back() == frames && std::is_sorted(index_.begin(), index_.end()),
          path_, ": the index does not rise from 0 to ", frames,
          "; the file is damaged, or is not big-endian");
}

void Pfile::rebuild_index(int64_t sentences, int64_t frames) {
  constexpr int64_t kRowsAtOnce = 256;
  index_.assign(sentences + 1, 0);
  for (int64_t first = 0; first < frames; first += kRowsAtOnce) {
    const auto words =
        read_words(first * row_words(), std::min(kRowsAtOnce, frames - first) * row_words());
    for (size_t row = 0; row < words.size(); row += row_words()) {
      require(words[row] < sentences, path_, ": has a row of sentence ", words[row], " of only ",
              sentences);
      ++index_[words[row] + 1];
    }
  }
  std::partial_sum(index_.begin(), index_.end(), index_.begin());
}

std::vector<uint32_t> Pfile::read_words(int64_t first, int64_t count) const {
  std::vector<uint32_t> words(count);
  for (int64_t done = 0; done < 4 * count;) {
    const ssize_t bytes = pread(fileno(file_.get()), reinterpret_cast<char*>(words.data()) + done,
                                4 * count - done, kPfileHeaderBytes + 4 * first + done);
    require(bytes > 0, path_, ": cannot be read");
    done += bytes;
  }
  for (uint32_t& word : words) word = be32toh(word);
  return words;
}

void Pfile::read(int64_t sentence, int64_t first, int64_t count, float* features) const {
  const auto words = read_words((index_[sentence] + first) * row_words(), count * row_words());
  for (int64_t row = 0; row < count; ++row, features += width_) {
    std::memcpy(features, &words[row * row_words() + 2], 4 * width_);
    require(std::all_of(features, features + width_, [](float x) { return std::isfinite(x); }),
            path_, ": frame ", first + row, " of sentence ", sentence, " has a NaN or an infinity");
  }
}

PfileWriter::PfileWriter(const std::string& path, const std::vector<int64_t>& sentence_frames,
                         int64_t width, const std::string& further_header)
    : file_(path), width_(width) {
  int64_t frames = 0;
  for (const int64_t count : sentence_frames) index_.push_back(frames += count);
  require(frames <= kMaxPfileFrames, path, ": a pfile holds at most ", kMaxPfileFrames, " frames");
  const int64_t words = frames * (2 + width);
  std::string header =
      concat("-pfile_header version 0 size 32768\n-num_sentences ", sentence_frames.size(),
             "\n-num_frames ", frames, "\n-first_feature_column 2\n-num_features ", width,
             "\n-first_label_column ", 2 + width, "\n-num_labels 0\n-format dd",
             std::string(width, 'f'), "\n-data size ", words, " offset 0 ndim 2 nrow ", frames,
             " ncol ", 2 + width, "\n-sent_table_data size ", index_.size(), " offset ", words,
             " ndim 1\n", further_header, "-end\n");
  header.resize(kPfileHeaderBytes, '\0');
  file_.write(header);
}

void PfileWriter::add_sentence(const std::vector<float>& features) {
  const int64_t frames = index_.at(written_ + 1) - index_[written_];
  require(static_cast<int64_t>(features.size()) == frames * width_, "sentence ", written_,
          " changed its length while it was being packed");
  std::vector<uint32_t> words(frames * (2 + width_));
  for (int64_t frame = 0; frame < frames; ++frame) {
    uint32_t* row = &words[frame * (2 + width_)];
    row[0] = written_;
    row[1] = frame;
    std::memcpy(row + 2, &features[frame * width_], 4 * width_);
  }
  write_big_endian(file_, std::move(words));
  ++written_;
}

void PfileWriter::commit() {
  write_big_endian(file_, index_);
  file_.commit();
}

}  // namespace onecu
