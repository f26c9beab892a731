/* The public draws: each makes its constants, then fills with the current kernel. */
#include "base/error.h"
#include "base/isa.h"
#include "random/fill.h"

#include <inttypes.h>

static const rwi_kernel *const kernels[RWI_ISA_COUNT] = {
    [RWI_ISA_PORTABLE] = &rwi_random_portable,
#if defined(__x86_64__)
    [RWI_ISA_AVX2] = &rwi_random_avx2,
    [RWI_ISA_AVX512] = &rwi_random_avx512,
#elif defined(__aarch64__)
    [RWI_ISA_NEON] = &rwi_random_neon,
#endif
};

rw_status rwi_kernel_current(const rwi_kernel **out)
{
    rwi_isa isa;
    RWI_TRY(rwi_isa_current(&isa));
    *out = kernels[isa];
    return RW_OK;
}

static rw_status run(const rwi_draw *draw, rw_key key, const rw_shard *shard, rwi_buffers buffers,
                     const rw_random_options *options)
{
    const rwi_kernel *kernel;
    RWI_TRY(rwi_kernel_current(&kernel));
    return rwi_fill(kernel, draw, key, shard, buffers, options);
}

static rwi_buffers output(void *out, size_t out_bytes)
{
    return (rwi_buffers){.out = out, .out_bytes = out_bytes};
}

rw_status rw_random_bits(rw_key key, const rw_shard *shard, rw_dtype dtype, void *out, size_t out_bytes,
                         const rw_random_options *options)
{
    rwi_draw draw;
    RWI_TRY(rwi_draw_bits(dtype, &draw));
    return run(&draw, key, shard, output(out, out_bytes), options);
}

rw_status rw_random_uniform(rw_key key, const rw_shard *shard, double low, double high, rw_dtype dtype,
                            void *out, size_t out_bytes, const rw_random_options *options)
{
    rwi_draw draw;
    RWI_TRY(rwi_draw_uniform(low, high, dtype, &draw));
    return run(&draw, key, shard, output(out, out_bytes), options);
}

rw_status rw_random_normal(rw_key key, const rw_shard *shard, double mean, double std, rw_dtype dtype,
                           void *out, size_t out_bytes, const rw_random_options *options)
{
    rwi_draw draw;
    RWI_TRY(rwi_draw_normal(mean, std, dtype, &draw));
    return run(&draw, key, shard, output(out, out_bytes), options);
}

rw_status rw_random_truncated_normal(rw_key key, const rw_shard *shard, double mean, double std, double lower,
                                     double upper, rw_dtype dtype, void *out, size_t out_bytes,
                                     const rw_random_options *options)
{
    rwi_draw draw;
    RWI_TRY(rwi_draw_truncated(mean, std, lower, upper, dtype, &draw));
    return run(&draw, key, shard, output(out, out_bytes), options);
}

rw_status rw_random_bernoulli(rw_key key, const rw_shard *shard, double p, rw_dtype dtype, void *out,
                              size_t out_bytes, const rw_random_options *options)
{
    rwi_draw draw;
    RWI_TRY(rwi_draw_bernoulli(p, dtype, &draw));
    return run(&draw, key, shard, output(out, out_bytes), options);
}

rw_status rw_random_integers(rw_key key, const rw_shard *shard, int64_t low, int64_t high, rw_dtype dtype,
                             void *out, size_t out_bytes, const rw_random_options *options)
{
    if (low >= high)
        return rwi_fail(RW_ERR_INVALID,
                        "integers: [%" PRId64 ", %" PRId64 ") is empty; give a high above low", low, high);
    rwi_draw draw;
    RWI_TRY(rwi_draw_signed(low, high - 1, dtype, &draw));
    return run(&draw, key, shard, output(out, out_bytes), options);
}

rw_status rw_random_integers_inclusive(rw_key key, const rw_shard *shard, uint64_t min, uint64_t max,
                                       rw_dtype dtype, void *out, size_t out_bytes,
                                       const rw_random_options *options)
{
    rwi_draw draw;
    bool is_signed = dtype >= RW_INT8 && dtype <= RW_INT64;
    RWI_TRY(is_signed ? rwi_draw_signed((int64_t)min, (int64_t)max, dtype, &draw)
                      : rwi_draw_unsigned(min, max, dtype, &draw));
    return run(&draw, key, shard, output(out, out_bytes), options);
}

rw_status rw_random_dropout(rw_key key, const rw_shard *shard, double p, rw_dtype dtype, const void *in,
                            size_t in_bytes, void *out, size_t out_bytes, const rw_random_options *options)
{
    rwi_draw draw;
    RWI_TRY(rwi_draw_dropout(p, dtype, &draw));
    return run(&draw, key, shard, (rwi_buffers){in, in_bytes, out, out_bytes}, options);
}
