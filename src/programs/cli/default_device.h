// Programs written from the first release's example include the header by this path.
#pragma once

#include "cli/default_device.h"
