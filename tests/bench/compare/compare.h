/* The rows that only `cargo xtask compare` has. */

#pragma once

#include "../bench.h"

extern const struct row sqlite_rows[], job_rows[];
