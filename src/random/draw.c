/* Checks a distribution's arguments, and turns them into the constants of a draw. */
#include "random/draw.h"

#include "base/error.h"
#include "base/memory.h"
#include "random/transform_scalar.h"

#include <float.h>
#include <inttypes.h>

typedef struct float_format {
    int digits, min_exponent; /* As in float.h. */
    double max;
    uint64_t one;
} float_format;

static const float_format *float_format_of(rw_dtype dtype)
{
    static const float_format formats[] = {
        [RW_FLOAT32] = {FLT_MANT_DIG, FLT_MIN_EXP, FLT_MAX, 0x3F800000},
        [RW_FLOAT64] = {DBL_MANT_DIG, DBL_MIN_EXP, DBL_MAX, 0x3FF0000000000000},
        [RW_FLOAT16] = {11, -13, 65504, 0x3C00},
        [RW_BFLOAT16] = {8, FLT_MIN_EXP, 0x1.fep127, 0x3F80},
    };
    return dtype >= RW_FLOAT32 && dtype <= RW_BFLOAT16 ? &formats[dtype] : NULL;
}

static bool is_signed(rw_dtype dtype)
{
    return dtype >= RW_INT8 && dtype <= RW_INT64;
}

static bool is_integer(rw_dtype dtype)
{
    return dtype >= RW_INT8 && dtype <= RW_UINT64;
}

/* Rounds x to a value of the format. Every step but `to_whole` is exact, so libm cannot change the result. */
static double round_to(const float_format *format, double x, double (*to_whole)(double))
{
    x = RWI_MIN(RWI_MAX(x, -format->max), format->max);
    if (format->digits == DBL_MANT_DIG)
        return x;
    int exponent = (int)(f64_bits(x) >> 52 & 0x7FF) - 1022;
    int last_place = RWI_MAX(exponent, format->min_exponent) - format->digits;
    double unit = f64_from_bits((uint64_t)(last_place + 1023) << 52);
    double whole = to_whole(x / unit);
    return whole == 0 ? 0 : whole * unit;
}

/* The least and most values of the type in [low, high]. A single point becomes its nearest value. */
static bool find_bounds(const float_format *format, double low, double high, bool point, rwi_affine *affine)
{
    affine->least = round_to(format, low, point ? rint : ceil);
    affine->most = point ? affine->least : round_to(format, high, floor);
    return affine->least <= affine->most && low <= format->max && high >= -format->max;
}

static rwi_draw new_draw(rwi_distribution distribution, rw_dtype dtype, size_t stream_bytes)
{
    return (rwi_draw){.distribution = distribution,
                      .dtype = dtype,
                      .element_bytes = rw_dtype_size(dtype),
                      .stream_bytes = stream_bytes};
}

static rw_status start_float_draw(const char *name, rwi_distribution distribution, rw_dtype dtype,
                                  const float_format **format, rwi_draw *out)
{
    *format = float_format_of(dtype);
    if (!*format)
        return rwi_fail(RW_ERR_INVALID, "%s cannot make %s; use float32, float64, bfloat16 or float16", name,
                        rw_dtype_name(dtype));
    *out = new_draw(distribution, dtype, dtype == RW_FLOAT64 ? 8 : 4);
    return RW_OK;
}

static rw_status start_integer_draw(const char *name, rwi_distribution distribution, rw_dtype dtype,
                                    size_t stream_bytes, rwi_draw *out)
{
    if (!is_integer(dtype))
        return rwi_fail(RW_ERR_INVALID, "%s cannot make %s; use an integer type, such as uint32 or int64",
                        name, rw_dtype_name(dtype));
    *out = new_draw(distribution, dtype, stream_bytes);
    return RW_OK;
}

static rw_status check_value(const char *name, const char *role, double value, rw_dtype dtype)
{
    if (!(fabs(value) <= float_format_of(dtype)->max))
        return rwi_fail(RW_ERR_INVALID, "%s: %s is %g; give a finite number that %s can hold", name, role,
                        value, rw_dtype_name(dtype));
    return RW_OK;
}

static rw_status check_probability(const char *name, double p)
{
    if (!(p >= 0 && p <= 1))
        return rwi_fail(RW_ERR_INVALID, "%s: p is %.15g; give a probability from 0 to 1", name, p);
    return RW_OK;
}

static rw_status set_mean_and_std(const char *name, double mean, double std, rwi_draw *draw)
{
    RWI_TRY(check_value(name, "mean", mean, draw->dtype));
    RWI_TRY(check_value(name, "std", std, draw->dtype));
    if (std < 0)
        return rwi_fail(RW_ERR_INVALID, "%s: std is %g; give 0 or more", name, std);
    draw->affine = (rwi_affine){.scale = std, .shift = mean};
    return RW_OK;
}

rw_status rwi_draw_bits(rw_dtype dtype, rwi_draw *out)
{
    return start_integer_draw("bits", RWI_BITS, dtype, rw_dtype_size(dtype), out);
}

rw_status rwi_draw_uniform(double low, double high, rw_dtype dtype, rwi_draw *out)
{
    const float_format *format;
    RWI_TRY(start_float_draw("uniform", RWI_UNIFORM, dtype, &format, out));
    RWI_TRY(check_value("uniform", "low", low, dtype));
    RWI_TRY(check_value("uniform", "high", high, dtype));
    if (low > high)
        return rwi_fail(RW_ERR_INVALID, "uniform: low (%.15g) is above high (%.15g); swap them", low, high);
    RWI_TRY(check_value("uniform", "high - low", high - low, dtype == RW_FLOAT64 ? dtype : RW_FLOAT32));
    out->affine = (rwi_affine){.scale = high - low, .shift = low};
    if (!find_bounds(format, low, low == high ? high : nextafter(high, low), low == high, &out->affine))
        return rwi_fail(RW_ERR_INVALID,
                        "uniform: %s has no value in [%.15g, %.15g); widen the range or the type",
                        rw_dtype_name(dtype), low, high);
    return RW_OK;
}

rw_status rwi_draw_normal(double mean, double std, rw_dtype dtype, rwi_draw *out)
{
    const float_format *format;
    RWI_TRY(start_float_draw("normal", RWI_NORMAL, dtype, &format, out));
    return set_mean_and_std("normal", mean, std, out);
}

/* erf(x / sqrt 2), given the mass beyond x on its own side of 0. */
static double erf_at(double x, double beyond)
{
    return fabs(x) < 1 ? rwi_small_erf(x) : copysign(fma(beyond, -2, 1), x);
}

static rwi_cells cut_into_cells(double lower, double upper, double share)
{
    double beyond_lower = rwi_mass_above(fabs(lower)), beyond_upper = rwi_mass_above(fabs(upper));
    double lower_erf = erf_at(lower, beyond_lower), upper_erf = erf_at(upper, beyond_upper);
    /* Of the two ways to find the interval's mass, take the one that cancels less. */
    bool in_one_tail = lower >= 1 || upper <= -1;
    double mass = fabs(in_one_tail ? beyond_lower - beyond_upper : (upper_erf - lower_erf) * 0.5);
    double cell = mass * share;
    return (rwi_cells){
        .cell = cell,
        .below = fma(cell, 0.5, lower < 0 ? beyond_lower : 1 - beyond_lower),
        .above = fma(cell, 0.5, upper > 0 ? beyond_upper : 1 - beyond_upper),
        .centre = fma(lower_erf + upper_erf, 0.5, cell),
    };
}

static rwi_far_tail describe_far_tail(double near, double far, bool negative)
{
    rwi_far_tail tail = {.near = near, .mills = rwi_mills_ratio(near), .negative = negative};
    if (far - near < 100)
        tail.beyond = rwi_exp_minus(fabs(rwi_far_tail_depth(&tail, far - near, rwi_mills_ratio(far))));
    return tail;
}

rw_status rwi_draw_truncated(double mean, double std, double lower, double upper, rw_dtype dtype,
                             rwi_draw *out)
{
    const float_format *format;
    RWI_TRY(start_float_draw("truncated_normal", RWI_TRUNCATED, dtype, &format, out));
    RWI_TRY(set_mean_and_std("truncated_normal", mean, std, out));
    if (!(lower <= upper) || lower == INFINITY || upper == -INFINITY)
        return rwi_fail(RW_ERR_INVALID,
                        "truncated_normal: lower is %.15g and upper is %.15g; give numbers of standard "
                        "deviations, with lower below upper",
                        lower, upper);
    double low = std == 0 ? mean : fma(lower, std, mean), high = std == 0 ? mean : fma(upper, std, mean);
    if (!find_bounds(format, low, high, low == high, &out->affine))
        return rwi_fail(RW_ERR_INVALID,
                        "truncated_normal: %s has no value in [%.15g, %.15g]; widen the bounds or the type",
                        rw_dtype_name(dtype), low, high);
    if (lower >= RWI_FAR_TAIL_START || upper <= -RWI_FAR_TAIL_START) {
        out->distribution = RWI_FAR_TAIL;
        out->far_tail =
            lower > 0 ? describe_far_tail(lower, upper, false) : describe_far_tail(-upper, -lower, true);
    } else {
        out->cells = cut_into_cells(lower, upper, dtype == RW_FLOAT64 ? 0x1p-64 : 0x1p-31);
    }
    return RW_OK;
}

rw_status rwi_draw_bernoulli(double p, rw_dtype dtype, rwi_draw *out)
{
    const float_format *format = float_format_of(dtype);
    if (!format && !is_integer(dtype) && dtype != RW_BOOL)
        return rwi_fail(RW_ERR_INVALID,
                        "bernoulli cannot make %s; use bool, an integer type, or a float of 16 bits or more",
                        rw_dtype_name(dtype));
    RWI_TRY(check_probability("bernoulli", p));
    *out = new_draw(RWI_BERNOULLI, dtype, 4);
    out->threshold = (uint64_t)(p * 0x1p32 + 0.5);
    out->one = format ? format->one : 1;
    return RW_OK;
}

static uint64_t integer_max(rw_dtype dtype)
{
    return UINT64_MAX >> (64 - 8 * rw_dtype_size(dtype) + is_signed(dtype));
}

rw_status rwi_draw_unsigned(uint64_t min, uint64_t max, rw_dtype dtype, rwi_draw *out)
{
    RWI_TRY(start_integer_draw("integers", RWI_INTEGERS, dtype, 16, out));
    if (min > max)
        return rwi_fail(RW_ERR_INVALID, "integers: min (%" PRIu64 ") is above max (%" PRIu64 "); swap them",
                        min, max);
    if (max > integer_max(dtype))
        return rwi_fail(RW_ERR_INVALID,
                        "integers: %s cannot hold %" PRIu64 "; narrow the range or widen the type",
                        rw_dtype_name(dtype), max);
    out->min = min;
    out->span = max - min;
    return RW_OK;
}

rw_status rwi_draw_signed(int64_t min, int64_t max, rw_dtype dtype, rwi_draw *out)
{
    RWI_TRY(rwi_draw_unsigned(0, (uint64_t)RWI_MAX(max, 0), dtype, out));
    if (min > max)
        return rwi_fail(RW_ERR_INVALID, "integers: min (%" PRId64 ") is above max (%" PRId64 "); swap them",
                        min, max);
    if (min < (is_signed(dtype) ? -(int64_t)integer_max(dtype) - 1 : 0))
        return rwi_fail(RW_ERR_INVALID,
                        "integers: %s cannot hold %" PRId64 "; narrow the range or change the type",
                        rw_dtype_name(dtype), min);
    out->min = (uint64_t)min;
    out->span = (uint64_t)max - (uint64_t)min;
    return RW_OK;
}

rw_status rwi_draw_dropout(double p, rw_dtype dtype, rwi_draw *out)
{
    const float_format *format;
    RWI_TRY(start_float_draw("dropout", RWI_DROPOUT, dtype, &format, out));
    RWI_TRY(check_probability("dropout", p));
    out->stream_bytes = 2;
    out->threshold = (uint64_t)(p * 65536 + 0.5);
    out->affine.scale = p < 1 ? 1 / (1 - p) : 0;
    return RW_OK;
}
