// Pictures as SeetaFace takes them: bytes [1, height, width, channels], grey or in BGR order.
#pragma once

#include <cstdint>
#include <string>

#include "ops/images/half_images.h"
#include "ops/images/window.h"

namespace onecu {
namespace face {

// Both go by the name's ending, such as ".npy", in any letter case.
bool has_ending(const std::string& name, const char* ending);
bool is_picture_name(const std::string& name);

// `channels` is 1 or 3, whatever the file has.
ByteTensor read_picture(const std::string& path, int64_t channels);

void write_png(const std::string& path, const ByteTensor& picture);

// Bilinear between pixel centres, with no smoothing: OpenCV's default, which SeetaFace's tests use.
ByteTensor resized(const ByteTensor& picture, Size2d size);

}  // namespace face
}  // namespace onecu
