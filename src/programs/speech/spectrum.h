// Short-time spectra of 32 ms Hamming frames that overlap by half, through KISS FFT.
#pragma once

#include <complex>
#include <cstdint>
#include <string>
#include <vector>

namespace onecu {

// 129 bins go with 8 kHz, and 257 with 16 kHz. Others are an error, which names `path`.
int64_t bins_at_rate(int rate, const std::string& path);
int rate_of_bins(int64_t bins, const std::string& path);

struct Spectrum {
  int64_t bins = 0;
  std::vector<std::complex<float>> values;  // [frames, bins], of the unscaled DFT.

  int64_t frames() const { return static_cast<int64_t>(values.size()) / bins; }
};

// Samples after the last whole frame are left out.
Spectrum analyse(const std::vector<float>& samples, int64_t bins);

// The length, of at least `samples`, that whole frames cover.
int64_t covered_length(int64_t samples, int64_t bins);

// ln(re^2 + im^2) of each value, with a floor for digital silence.
std::vector<float> log_power(const Spectrum& spectrum);

// The inverse of analyse: a windowed overlap-add, divided by that of the squared window.
std::vector<float> synthesise(const Spectrum& spectrum);

}  // namespace onecu
