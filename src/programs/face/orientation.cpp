#include "programs/face/orientation.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

namespace onecu {
namespace face {
namespace {

int exif_orientation(const std::string& jpeg) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(jpeg.data()), jpeg.size()),
      exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < sizeof(ExifShort)) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

}  // namespace

ByteTensor upright(const ByteTensor& picture, const std::string& jpeg) {
  const int code = exif_orientation(jpeg);
  if (code < 2 || code > 8) return picture;
  const bool transposed = code >= 5;
  const bool from_right = code == 2 || code == 3 || code == 7 || code == 8;
  const bool from_bottom = code == 3 || code == 4 || code == 6 || code == 7;
  const int64_t height = picture.size(1), width = picture.size(2), channels = picture.size(3);
  ByteTensor result(transposed ? Shape{1, width, height, channels} : picture.shape(), Device::kCpu);
  const uint8_t* pixel = picture.data();
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column, pixel += channels) {
      const int64_t y = from_bottom ? height - 1 - row : row;
      const int64_t x = from_right ? width - 1 - column : column;
      std::copy_n(pixel, channels,
                  result.data() + (transposed ? x * height + y : y * width + x) * channels);
    }
  }
  return result;
}

}  // namespace face
}  // namespace onecu
