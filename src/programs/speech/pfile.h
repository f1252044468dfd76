// ICSI QuickNet's pfile: a text header, big-endian rows of features, and an index of sentences.
#pragma once

#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/output_file.h"

namespace onecu {

constexpr int64_t kMaxFrameWidth = 65536;

// Reads frames as they are asked for, so a file may be larger than memory. Threads may share one.
class Pfile {
 public:
  explicit Pfile(std::string path);

  const std::string& path() const { return path_; }
  int64_t width() const { return width_; }
  int64_t labels() const { return labels_; }
  int64_t frames() const { return index_.back(); }
  int64_t sentences() const { return static_cast<int64_t>(index_.size()) - 1; }
  // Each sentence's first frame, then the count of all frames.
  const std::vector<int64_t>& index() const { return index_; }
  // What follows `name` on its line of the header; "" if there is no such line.
  std::string header(const std::string& name) const;

  // The features of `count` frames of one sentence, from its frame `first` on. They are finite.
  void read(int64_t sentence, int64_t first, int64_t count, float* features) const;

 private:
  void read_header();
  int64_t header_count(const char* name, int64_t low, int64_t high) const;
  void read_index(int64_t sentences, int64_t frames);
  void rebuild_index(int64_t sentences, int64_t frames);
  std::vector<uint32_t> read_words(int64_t first, int64_t count) const;
  int64_t row_words() const { return 2 + width_ + labels_; }

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::map<std::string, std::string> header_;
  int64_t width_ = 0;
  int64_t labels_ = 0;
  std::vector<int64_t> index_;
};

class PfileWriter {
 public:
  // `further_header` is whole lines, or empty.
  PfileWriter(const std::string& path, const std::vector<int64_t>& sentence_frames, int64_t width,
              const std::string& further_header = "");

  void add_sentence(const std::vector<float>& features);
  void commit();

 private:
  OutputFile file_;
  int64_t width_;
  std::vector<uint32_t> index_{0};
  uint32_t written_ = 0;
};

}  // namespace onecu
