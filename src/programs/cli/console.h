// Programs written for the first release include the header by this path.
#pragma once

#include "cli/console.h"
