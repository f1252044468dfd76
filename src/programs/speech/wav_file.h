// Sound files, through libsndfile, and their rates, through libsoxr.
#pragma once

#include <string>
#include <vector>

namespace onecu {

constexpr float kFullScale = 32768;

struct Sound {
  int rate = 0;
  std::vector<float> samples;  // On the int16 scale, whatever the file stores.
};

// Several channels are averaged. It refuses a file with no samples, or with more than 2^28.
// Floats far past full scale are taken to be on the int16 scale, with a note.
Sound read_sound(const std::string& path);

// The sound at `rate`, played `speed` times as fast. `path` names it in an error.
Sound resampled(Sound sound, int rate, const std::string& path, double speed = 1);

// Mono 16-bit PCM. Samples are clipped, and truncated toward zero. A note says if over 1% clip.
void write_wav(const std::string& path, const Sound& sound);

// Each of `paths`, with a folder replaced by its .wav files in the order of their names.
std::vector<std::string> list_wavs(const std::vector<std::string>& paths);

inline std::string file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace onecu
