/* A draw: a distribution, an element type, and the constants that its elements share. Plain data. */
#ifndef RWI_RANDOM_DRAW_H
#define RWI_RANDOM_DRAW_H

#include <rankwise/base.h>

typedef enum rwi_distribution {
    RWI_BITS,
    RWI_UNIFORM,
    RWI_NORMAL,
    RWI_TRUNCATED,
    RWI_FAR_TAIL, /* A truncated normal that lies wholly beyond RWI_FAR_TAIL_START. */
    RWI_BERNOULLI,
    RWI_INTEGERS,
    RWI_DROPOUT,
} rwi_distribution;

#define RWI_FAR_TAIL_START 8.0

/* A standard value x becomes fma(x, scale, shift), clamped to [least, most] if the draw has bounds.
 * Types narrower than float64 round each of these to float32 before use. */
typedef struct rwi_affine {
    double scale, shift, least, most;
} rwi_affine;

/* The interval is cut into cells of equal probability, one for each value of an element's bits. */
typedef struct rwi_cells {
    double cell;   /* The probability of one cell. */
    double below;  /* The probability below the middle of the first cell. */
    double above;  /* The probability above the middle of the last cell. */
    double centre; /* erf(x / sqrt 2) at the middle of the first cell in the upper half. */
} rwi_cells;

typedef struct rwi_far_tail {
    double near;   /* The magnitude of the bound that is nearer to 0. */
    double mills;  /* Mills' ratio there. */
    double beyond; /* The probability beyond the other bound, over that beyond `near`. */
    bool negative;
} rwi_far_tail;

typedef struct rwi_draw {
    rwi_distribution distribution;
    rw_dtype dtype;
    size_t element_bytes;
    size_t stream_bytes; /* What one element reads of the stream: 1, 2, 4, 8 or 16. */
    rwi_affine affine;
    rwi_cells cells;
    rwi_far_tail far_tail;
    uint64_t threshold; /* Bernoulli and dropout. */
    uint64_t one;       /* Bernoulli: the bits of 1 in the element type. */
    uint64_t min, span; /* Integers: the least value, and the greatest minus the least. */
} rwi_draw;

/* Each checks its arguments. */
RW_NODISCARD rw_status rwi_draw_bits(rw_dtype dtype, rwi_draw *out);
RW_NODISCARD rw_status rwi_draw_uniform(double low, double high, rw_dtype dtype, rwi_draw *out);
RW_NODISCARD rw_status rwi_draw_normal(double mean, double std, rw_dtype dtype, rwi_draw *out);
RW_NODISCARD rw_status rwi_draw_truncated(double mean, double std, double lower, double upper, rw_dtype dtype,
                                          rwi_draw *out);
RW_NODISCARD rw_status rwi_draw_bernoulli(double p, rw_dtype dtype, rwi_draw *out);
RW_NODISCARD rw_status rwi_draw_signed(int64_t min, int64_t max, rw_dtype dtype, rwi_draw *out);
RW_NODISCARD rw_status rwi_draw_unsigned(uint64_t min, uint64_t max, rw_dtype dtype, rwi_draw *out);
RW_NODISCARD rw_status rwi_draw_dropout(double p, rw_dtype dtype, rwi_draw *out);

#endif
