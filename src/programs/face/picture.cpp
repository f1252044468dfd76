#include "programs/face/picture.h"

#include <stb/stb_image.h>
#include <stb/stb_image_write.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <sstream>

#include "io/input_file.h"
#include "io/output_file.h"
#include "programs/face/orientation.h"

namespace onecu {
namespace face {
namespace {

constexpr int64_t kMostPictureBytes = 512 << 20;
constexpr int64_t kMostPicturePixels = 1 << 27;

// stb_image checks neither, and would return memory that it never wrote.
void require_whole_8_bit_pnm(const std::string& path, const std::string& bytes, int64_t samples) {
  std::istringstream header(bytes);
  header.ignore(2);
  int64_t number = 0;
  for (int field = 0; field < 3; ++field) {
    while ((header >> std::ws).peek() == '#') header.ignore(kMostPictureBytes, '\n');
    header >> number;
  }
  require(header && static_cast<int64_t>(bytes.size()) - header.tellg() > samples, path,
          ": is cut short");
  require(number == 255, path, ": has a maximum value of ", number, ", not 255; save it as PNG");
}

void swap_red_and_blue(const ByteTensor& picture) {
  if (picture.size(3) != 3) return;
  uint8_t* const end = picture.data() + picture.elements();
  for (uint8_t* pixel = picture.data(); pixel < end; pixel += 3) std::swap(pixel[0], pixel[2]);
}

struct Neighbours {
  Neighbours(int64_t index, int64_t size, int64_t source_size) {
    const double place = std::max((index + 0.5) * source_size / size - 0.5, 0.0);
    first = static_cast<int64_t>(place);
    second = std::min(first + 1, source_size - 1);
    share = place - first;
  }

  double blend(double a, double b) const { return a + share * (b - a); }

  int64_t first, second;
  double share;
};

}  // namespace

bool has_ending(const std::string& name, const char* ending) {
  const size_t dot = name.rfind('.');
  return dot != std::string::npos && strcasecmp(name.c_str() + dot, ending) == 0;
}

bool is_picture_name(const std::string& name) {
  const auto endings = {".jpg", ".jpeg", ".png", ".pgm", ".ppm", ".pnm"};
  return std::any_of(endings.begin(), endings.end(),
                     [&](const char* ending) { return has_ending(name, ending); });
}

ByteTensor read_picture(const std::string& path, int64_t channels) {
  const std::string file = read_file(path, kMostPictureBytes);
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  const auto size = static_cast<int>(file.size());
  int width = 0, height = 0, stored = 0;
  // Of stb_image's other formats, some are read without complaint when cut short.
  require(file.find_first_of("\xFF\x89P") == 0 &&
              stbi_info_from_memory(bytes, size, &width, &height, &stored) != 0,
          path, ": is not a JPEG, PNG, binary PGM or binary PPM picture");
  const int64_t pixels = int64_t{width} * height;
  require(pixels >= 1 && pixels <= kMostPicturePixels, path, ": has ", width, " x ", height,
          " pixels; the limit is 1 to ", kMostPicturePixels);
  if (file[0] == 'P') require_whole_8_bit_pnm(path, file, pixels * stored);
  const std::unique_ptr<stbi_uc, void (*)(void*)> decoded(
      stbi_load_from_memory(bytes, size, &width, &height, &stored, static_cast<int>(channels)),
      stbi_image_free);
  require(decoded != nullptr, path, ": is cut short or damaged");
  ByteTensor picture({1, height, width, channels}, Device::kCpu);
  std::copy_n(decoded.get(), picture.elements(), picture.data());
  swap_red_and_blue(picture);
  return file[0] == '\xFF' ? upright(picture, file) : picture;
}

void write_png(const std::string& path, const ByteTensor& picture) {
  const ByteTensor rgb = picture.clone();
  swap_red_and_blue(rgb);
  std::string encoded;
  const auto append = [](void* text, void* bytes, int count) {
    static_cast<std::string*>(text)->append(static_cast<char*>(bytes), count);
  };
  const auto size = [&](int dim) { return static_cast<int>(rgb.size(dim)); };
  require(stbi_write_png_to_func(append, &encoded, size(2), size(1), size(3), rgb.data(), 0) != 0,
          path, ": cannot be encoded");
  OutputFile file(path);
  file.write(encoded);
  file.commit();
}

ByteTensor resized(const ByteTensor& picture, Size2d size) {
  const int64_t height = picture.size(1), width = picture.size(2), channels = picture.size(3);
  if (height == size.height && width == size.width) return picture;
  ByteTensor result({1, size.height, size.width, channels}, Device::kCpu);
  uint8_t* out = result.data();
  for (int64_t row = 0; row < size.height; ++row) {
    const Neighbours y(row, size.height, height);
    for (int64_t column = 0; column < size.width; ++column) {
      const Neighbours x(column, size.width, width);
      for (int64_t c = 0; c < channels; ++c) {
        const auto across = [&](int64_t line) {
          const uint8_t* values = picture.data() + line * width * channels + c;
          return x.blend(values[x.first * channels], values[x.second * channels]);
        };
        *out++ = static_cast<uint8_t>(std::lround(y.blend(across(y.first), across(y.second))));
      }
    }
  }
  return result;
}

}  // namespace face
}  // namespace onecu
