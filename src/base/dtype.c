#include "base/error.h"

#include <string.h>

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [0] = {"unknown", 0},
    [RW_FLOAT32] = {"float32", 4},
    [RW_FLOAT64] = {"float64", 8},
    [RW_FLOAT16] = {"float16", 2},
    [RW_BFLOAT16] = {"bfloat16", 2},
    [RW_INT8] = {"int8", 1},
    [RW_INT16] = {"int16", 2},
    [RW_INT32] = {"int32", 4},
    [RW_INT64] = {"int64", 8},
    [RW_UINT8] = {"uint8", 1},
    [RW_UINT16] = {"uint16", 2},
    [RW_UINT32] = {"uint32", 4},
    [RW_UINT64] = {"uint64", 8},
    [RW_BOOL] = {"bool", 1},
    [RW_FLOAT8_E4M3] = {"float8_e4m3fn", 1},
    [RW_FLOAT8_E5M2] = {"float8_e5m2", 1},
};
#define TYPE_COUNT (sizeof types / sizeof types[0])

static size_t row_of(rw_dtype dtype)
{
    return (size_t)dtype < TYPE_COUNT ? (size_t)dtype : 0;
}

size_t rw_dtype_size(rw_dtype dtype)
{
    return types[row_of(dtype)].size;
}

const char *rw_dtype_name(rw_dtype dtype)
{
    return types[row_of(dtype)].name;
}

rw_status rw_dtype_parse(const char *name, rw_dtype *out)
{
    RWI_REQUIRE(name);
    RWI_REQUIRE(out);
    for (size_t row = 1; row < TYPE_COUNT; row++) {
        if (strcmp(name, types[row].name) == 0) {
            *out = (rw_dtype)row;
            return RW_OK;
        }
    }
    return rwi_fail(RW_ERR_INVALID, "unknown element type \"%s\"; try float32, bfloat16 or int64", name);
}
