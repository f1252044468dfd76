// CMake and pip read the version from here too.
#pragma once

namespace onecu {

constexpr char kVersion[] = "0.1.0";

}  // namespace onecu
