// A camera stores its pixels as the sensor lay, and notes in EXIF how to turn them.
#pragma once

#include <string>

#include "ops/images/half_images.h"

namespace onecu {
namespace face {

// `picture`, decoded from the bytes `jpeg`, as a viewer shows it.
ByteTensor upright(const ByteTensor& picture, const std::string& jpeg);

}  // namespace face
}  // namespace onecu
