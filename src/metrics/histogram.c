#include "metrics/histogram.h"

#include "base/half.h"
#include "base/memory.h"

#include <math.h>

#define DEFAULT_BINS 30
#define MAX_BINS 65536
#define CHUNK 512

rw_status rwi_histogram_check(const void *values, rw_dtype dtype, size_t count, int bins)
{
    if (!values && count > 0)
        return rwi_fail(RW_ERR_INVALID, "a histogram's values are NULL");
    if (rw_dtype_size(dtype) == 0 || dtype == RW_FLOAT8_E4M3 || dtype == RW_FLOAT8_E5M2)
        return rwi_fail(RW_ERR_INVALID, "a histogram cannot take %s values; convert them to float32",
                        rw_dtype_name(dtype));
    if (bins < 0 || bins > MAX_BINS)
        return rwi_fail(RW_ERR_INVALID, "a histogram cannot have %d bins; give 1 to %d", bins, MAX_BINS);
    return RW_OK;
}

#define WIDEN(dtype, type, convert)                                                                          \
    case dtype:                                                                                              \
        for (size_t i = 0; i < count; i++) {                                                                 \
            type value;                                                                                      \
            memcpy(&value, values + i * sizeof value, sizeof value);                                         \
            out[i] = (double)convert(value);                                                                 \
        }                                                                                                    \
        break

static void widen(const char *values, rw_dtype dtype, size_t count, double out[CHUNK])
{
    switch (dtype) {
        WIDEN(RW_FLOAT32, float, +);
        WIDEN(RW_FLOAT64, double, +);
        WIDEN(RW_FLOAT16, uint16_t, rwi_float16_to_float);
        WIDEN(RW_BFLOAT16, uint16_t, rwi_bfloat16_to_float);
        WIDEN(RW_INT8, int8_t, +);
        WIDEN(RW_INT16, int16_t, +);
        WIDEN(RW_INT32, int32_t, +);
        WIDEN(RW_INT64, int64_t, +);
        WIDEN(RW_UINT16, uint16_t, +);
        WIDEN(RW_UINT32, uint32_t, +);
        WIDEN(RW_UINT64, uint64_t, +);
    default:
        for (size_t i = 0; i < count; i++)
            out[i] = (unsigned char)values[i];
    }
}

static void add_to_totals(rwi_histogram *histogram, const double *values, size_t count)
{
    rwi_histogram totals = *histogram;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            continue;
        totals.min = RWI_MIN(totals.min, values[i]);
        totals.max = RWI_MAX(totals.max, values[i]);
        totals.count += 1;
        totals.sum += values[i];
        totals.sum_squares += values[i] * values[i];
    }
    *histogram = totals;
}

/* Halves throughout, because max - min itself can overflow. */
static double half_width(const rwi_histogram *histogram)
{
    return (histogram->max / 2 - histogram->min / 2) / (double)histogram->bins;
}

static void add_to_bins(rwi_histogram *histogram, const double *values, size_t count)
{
    const double *edges = histogram->edges;
    double low = histogram->min / 2, scale = 1 / half_width(histogram), last = (double)(histogram->bins - 1);
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            continue;
        /* The estimate can be one off beside an edge, or NaN for a range of no width. The edges decide. */
        double estimate = (values[i] / 2 - low) * scale;
        size_t bin = (size_t)(estimate >= 0 && estimate < last ? estimate : last);
        while (bin > 0 && values[i] < edges[bin - 1])
            bin--;
        while (bin + 1 < histogram->bins && values[i] >= edges[bin])
            bin++;
        histogram->counts[bin] += 1;
    }
}

static void scan(const char *values, rw_dtype dtype, size_t count, rwi_histogram *histogram,
                 void (*add)(rwi_histogram *, const double *, size_t))
{
    double chunk[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t length = RWI_MIN(count - done, CHUNK);
        widen(values + done * rw_dtype_size(dtype), dtype, length, chunk);
        add(histogram, chunk, length);
    }
}

rw_status rwi_histogram_make(const void *values, rw_dtype dtype, size_t count, int bins, rwi_histogram *out)
{
    *out = (rwi_histogram){.min = INFINITY, .max = -INFINITY};
    scan(values, dtype, count, out, add_to_totals);
    if (out->count == 0) {
        *out = (rwi_histogram){0};
        return RW_OK;
    }
    out->bins = out->min == out->max ? 1 : (size_t)(bins ? bins : DEFAULT_BINS);
    out->edges = rwi_calloc(2 * out->bins, sizeof(double));
    if (!out->edges)
        return RW_ERR_NOMEM;
    out->counts = out->edges + out->bins;
    for (size_t bin = 1; bin < out->bins; bin++)
        out->edges[bin - 1] = 2 * (out->min / 2 + (double)bin * half_width(out));
    out->edges[out->bins - 1] = out->max;
    scan(values, dtype, count, out, add_to_bins);
    return RW_OK;
}
