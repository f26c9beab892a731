/** @file
 *  Keys, and random tensors that are the same on every layout. docs/random.md is the guide.
 *
 *  Nothing here is collective. Keys and draws hold no state, so any thread may call them; an rw_streams
 *  serves one thread at a time. */
#ifndef RANKWISE_RANDOM_H
#define RANKWISE_RANDOM_H

#include <rankwise/cuda.h>
#include <rankwise/mesh.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The version of the stream, the folds and the distributions. Its results never change. */
#define RW_RANDOM_FORMAT 1

/** Names an endless stream of random bits. One key, one draw: two draws from a key read the same bits, so
 *  fold first. The words are (k0, k1, s0, s1), and may be saved and compared. */
typedef struct rw_key {
    uint32_t words[4];
} rw_key;

RW_API rw_key rw_key_from_seed(uint64_t seed);

/** A key that is independent of `key`, and of its other folds. */
RW_API rw_key rw_key_fold(rw_key key, uint64_t number);

/** Likewise for a UTF-8 name; NULL counts as "". Names that begin "rankwise." are the library's. */
RW_API rw_key rw_key_fold_name(rw_key key, const char *name);

/** rw_key_fold_name() for a name that has a length instead of a final NUL. */
RW_API rw_key rw_key_fold_bytes(rw_key key, const void *name, size_t bytes);

/** Queues `*out = rw_key_fold(*key, number)` on keys in device memory. `out` may be `key`. */
RW_API RW_NODISCARD rw_status rw_cuda_key_fold(rw_cuda_stream stream, const rw_key *key, uint64_t number,
                                               rw_key *out);

/** Copies `count` 32-bit words of the key's stream, from word `first` on. For seeds and other short reads;
 *  rw_random_bits() is faster in bulk. */
RW_API void rw_key_words(rw_key key, uint64_t first, uint32_t *words, size_t count);

/** The first 64 bits of the key's stream, as a seed for a generator that is not ours. */
RW_API uint64_t rw_key_to_seed(rw_key key);

/** Folds in `rank`'s coordinate on each axis that `placements` shard, and nothing for the others, so that
 *  replicas agree and shards differ. It seeds generators that are not ours, whose values then depend on the
 *  layout. The draws below do not need it: give them the same key on every rank. */
RW_API RW_NODISCARD rw_status rw_key_for_shard(rw_key key, const rw_mesh *mesh, int rank,
                                               const rw_placement *placements, int placement_count,
                                               rw_key *out);

/** What all draws share: each writes `shard`'s elements of a global tensor that depends only on the key, the
 *  global shape, the type and the parameters. A NULL shard is a whole vector of `out_bytes`. A draw that
 *  fails has written nothing. "Float types" are float32, float64, bfloat16 and float16. */
typedef struct rw_random_options {
    size_t struct_size;
    /** The most threads to use. 0 gives a large fill up to rw_cpu_count(), and a small one the caller's. */
    int threads;
    /** The output's stride for each local dimension, in elements; NULL is row-major. They may be negative:
     *  `out` is the first element, and `out_bytes` counts from the lowest one. */
    const int64_t *strides;
    const int64_t *input_strides; /**< Likewise for dropout's input. */
    /** An id for each local row, or NULL. A row then comes from rw_key_fold(key, id) wherever it lies. */
    const uint64_t *row_ids;
    size_t row_count;
    /** How many leading dimensions number the rows: 2 for the tokens of (batch, time, width). */
    int row_dims;
    /** Queues the draw on a GPU and returns; NULL draws on the CPU. The output, the input and `row_ids` are
     *  then device memory, aligned to their elements. Only a driver's failure can leave a draw half queued.
     */
    const rw_cuda_stream *cuda;
    /** With `cuda`: a key in device memory, used in place of `key`. It is read when the kernel runs, so each
     *  replay of a graph can draw afresh. */
    const rw_key *device_key;
} rw_random_options;
#define RW_RANDOM_OPTIONS_INIT RW_INIT_WITH(rw_random_options, RW_DEFAULT(row_dims, 1))

/** The stream itself, as any integer type. */
RW_API RW_NODISCARD rw_status rw_random_bits(rw_key key, const rw_shard *shard, rw_dtype dtype, void *out,
                                             size_t out_bytes, const rw_random_options *options);

/** A float type in [low, high). No rounding leaves that range. Equal bounds give that one value. */
RW_API RW_NODISCARD rw_status rw_random_uniform(rw_key key, const rw_shard *shard, double low, double high,
                                                rw_dtype dtype, void *out, size_t out_bytes,
                                                const rw_random_options *options);

/** A float type. */
RW_API RW_NODISCARD rw_status rw_random_normal(rw_key key, const rw_shard *shard, double mean, double std,
                                               rw_dtype dtype, void *out, size_t out_bytes,
                                               const rw_random_options *options);

/** A normal held between `lower` and `upper` standard deviations from the mean; usually -2 and 2. A bound
 *  may be infinite, or any distance into a tail. `std` is that of the normal before truncation. */
RW_API RW_NODISCARD rw_status rw_random_truncated_normal(rw_key key, const rw_shard *shard, double mean,
                                                         double std, double lower, double upper,
                                                         rw_dtype dtype, void *out, size_t out_bytes,
                                                         const rw_random_options *options);

/** 1 with probability `p`, otherwise 0, as bool, an integer type or a float type. */
RW_API RW_NODISCARD rw_status rw_random_bernoulli(rw_key key, const rw_shard *shard, double p, rw_dtype dtype,
                                                  void *out, size_t out_bytes,
                                                  const rw_random_options *options);

/** Any integer type, in [low, high). */
RW_API RW_NODISCARD rw_status rw_random_integers(rw_key key, const rw_shard *shard, int64_t low, int64_t high,
                                                 rw_dtype dtype, void *out, size_t out_bytes,
                                                 const rw_random_options *options);

/** The same draw in [min, max], which reaches every 64-bit value. A signed type reads both as int64_t. */
RW_API RW_NODISCARD rw_status rw_random_integers_inclusive(rw_key key, const rw_shard *shard, uint64_t min,
                                                           uint64_t max, rw_dtype dtype, void *out,
                                                           size_t out_bytes,
                                                           const rw_random_options *options);

/** Zeroes each element of a float type with probability `p`, and scales the rest by 1 / (1 - p). `in` may be
 *  `out`, but may not overlap it otherwise. The backward pass is the same call on the gradient. */
RW_API RW_NODISCARD rw_status rw_random_dropout(rw_key key, const rw_shard *shard, double p, rw_dtype dtype,
                                                const void *in, size_t in_bytes, void *out, size_t out_bytes,
                                                const rw_random_options *options);

/** Named streams, for code that draws from a stateful generator. docs/random.md is the guide. */
typedef struct rw_streams rw_streams;

/** How a tensor lies on a mesh. Give exactly one of the two forms, and leave the other NULL. */
typedef struct rw_stream_layout {
    const rw_placement *placements; /**< One for each mesh axis. */
    int placement_count;
    const int *dims_mapping; /**< For each tensor dimension, the mesh axis that cuts it, or -1. */
    int ndim;
} rw_stream_layout;

/** A framework's generator, whose state a scope swaps. Failing callbacks return rw_set_error(). */
typedef struct rw_generator {
    void *context;
    rw_status (*seed)(void *context, rw_key key);
    /** `*state` need only last until the next callback. */
    rw_status (*get_state)(void *context, const void **state, size_t *bytes);
    rw_status (*set_state)(void *context, const void *state, size_t bytes);
} rw_generator;

/** A set with seed 42, no label and control off. `generator` is copied; with NULL, scopes only choose the
 *  stream of rw_streams_next_key(). Its callbacks may not call into the set. */
RW_API RW_NODISCARD rw_status rw_streams_create(const rw_generator *generator, rw_streams **out);
RW_API void rw_streams_destroy(rw_streams *streams);

/** The switch that operators consult before they use a stream. It also gates rw_streams_register(). */
RW_API void rw_streams_enable(rw_streams *streams, bool enabled);
RW_API bool rw_streams_enabled(const rw_streams *streams);

/** Sets the seed and the label (NULL for none) of the streams that rw_streams_name() gives from now on, and
 *  restarts those that have this label already. Not allowed inside a scope. */
RW_API RW_NODISCARD rw_status rw_streams_seed(rw_streams *streams, uint64_t seed, const char *label);

/** Finds or makes `rank`'s stream: the same along replicated and partial axes, different along sharded ones.
 *  Like every name from the set, `*name` lasts until the set is restored or destroyed. */
RW_API RW_NODISCARD rw_status rw_streams_name(rw_streams *streams, const rw_mesh *mesh, int rank,
                                              const rw_stream_layout *layout, const char **name);

/** Adds a stream by hand; adding it again changes nothing. RW_ERR_MISMATCH if the name has another key, or
 *  another name has the same rw_key_to_seed(). */
RW_API RW_NODISCARD rw_status rw_streams_add(rw_streams *streams, const char *name, rw_key key);

RW_API size_t rw_streams_count(const rw_streams *streams);

/** Names in the order that they were made; NULL past the last. */
RW_API const char *rw_streams_name_at(const rw_streams *streams, size_t index);

RW_API RW_NODISCARD rw_status rw_streams_key(const rw_streams *streams, const char *name, rw_key *out);

/** A key for one draw: the stream's key folded with 0, then 1, and so on. NULL is the current stream. */
RW_API RW_NODISCARD rw_status rw_streams_next_key(rw_streams *streams, const char *name, rw_key *out);

/** Opens a scope: saves the generator's state and swaps the stream's in. On failure no scope is open. */
RW_API RW_NODISCARD rw_status rw_streams_enter(rw_streams *streams, const char *name);

/** Closes the innermost scope and swaps the outer state back, even if it fails to save the inner. */
RW_API RW_NODISCARD rw_status rw_streams_leave(rw_streams *streams);

/** The innermost scope's stream, or NULL. */
RW_API const char *rw_streams_current(const rw_streams *streams);

typedef rw_status (*rw_stream_callback)(void *context, const char *name, rw_key key);

/** If control is on, calls `callback` for each stream that it has not accepted since the stream was made,
 *  seeded or restored. Stops at the first failure. The callback may not change the set. */
RW_API RW_NODISCARD rw_status rw_streams_register(rw_streams *streams, rw_stream_callback callback,
                                                  void *context);

/** The whole set as JSON, without its open scopes. Release `*json` with rw_free(). */
RW_API RW_NODISCARD rw_status rw_streams_save(rw_streams *streams, char **json);

/** Replaces the set with a saved one, or leaves it unchanged on failure. Not allowed inside a scope. */
RW_API RW_NODISCARD rw_status rw_streams_restore(rw_streams *streams, const char *json);

#ifdef __cplusplus
}
#endif

/** ### Stream format 1
 *
 *  This section defines every value that the draws give, to the bit, and is frozen.
 *  `tests/random/reference.py` implements it in exact arithmetic, and `tests/vectors/stream.tsv` and
 *  `tests/vectors/distributions.tsv` hold known answers.
 *
 *  Results assume the default floating-point mode: round to nearest, and no flush to zero. The payload of
 *  a NaN that passes through dropout is not defined.
 *
 *  #### Keys and the stream
 *
 *  A key is four 32-bit words (k0, k1, s0, s1). P(n, a, b) is Philox4x32-10 with the counter (n mod 2^32,
 *  n >> 32, s0, s1) and the key (a, b).
 *
 *  | Name | Definition |
 *  |---|---|
 *  | the key of a seed | (seed mod 2^32, seed >> 32, 0, 0) |
 *  | block n | P(n, k0, k1) |
 *  | the stream | the words of blocks 0, 1, 2 and so on, each little-endian |
 *  | fold(key, n) | P(n, k0 xor 0x666F6C64, k1 xor 0x2E696E74) |
 *  | fold(key, name) | P(XXH3-64 of the UTF-8 bytes, k0 xor 0x666F6C64, k1 xor 0x2E737472) |
 *  | a key as a seed | the stream's first 64 bits |
 *  | a shard key | fold `"rankwise.shard"`, then axis * 2^32 + coordinate for each sharded axis in order |
 *
 *  Element i is the one with row-major index i in the global tensor. With w bits an element, its **word**
 *  u is bits i * w to (i + 1) * w - 1 of the stream, as an unsigned number. Nothing is rejected or
 *  redrawn. In a row-keyed draw the key is fold(key, the row's id), and i is the index within the global
 *  row.
 *
 *  #### Integer results
 *
 *  | Draw | w | Value |
 *  |---|---|---|
 *  | bits | the type's width | u, as two's complement in a signed type |
 *  | integers from min to max | 128 | min + floor(u * (max - min + 1) / 2^128) |
 *  | Bernoulli | 32 | 1 if u < floor(p * 2^32 + 0.5), computed in float64; else 0 |
 *
 *  #### Arithmetic
 *
 *  - float64 draws work in float64, with w = 64. The other float types work in float32, with w = 32.
 *  - Each `+ - * /`, `sqrt` and `fma` rounds once, to nearest even. `float(n)` rounds an integer or an
 *    exact fraction likewise. A parameter is a float64, rounded to the working type where it is used.
 *  - `NAME(x)` is Horner's rule with `fma`, over the coefficients `RWI_NAME` in
 *    `src/random/coefficients.h`. That file is part of this definition. Where a name has no width here, it
 *    takes the working type's.
 *  - `clamp(y)` is `y if y > least else least`, and then that `if it < most else most`.
 *  - A 16-bit result is the float32 result rounded to nearest even, except in the uniform.
 *
 *  **Bounds.** For an interval, `least` and `most` are the lowest and highest finite values of the
 *  *output* type inside it, with zero as +0. If the interval is one point, both are the nearest value.
 *
 *  **The logarithm** takes its argument as the sum of two parts. `log(x)` has only the first, and skips
 *  that `fma`.
 *
 *      log(high, low):
 *          e = the integer with R <= (high + low) / 2^e < 2 R      R is sqrt(1/2), in the working type
 *          f = fma(low, 2^-e, fma(high, 2^-e, -1))
 *          float32:  r = fma(f * f, LOG(f), f)
 *          float64:  s = f / (f + 2);  r = fma(s, fma(s * s, LOG(s * s), -f), f)
 *          return fma(e, LN2, r)                                   LN2 is log 2, in the working type
 *
 *  #### Uniform
 *
 *      float32:  x = (u >> 8) * 2^-24          float64:  x = (u >> 11) * 2^-53
 *      y = clamp(fma(x, high - low, low))
 *
 *  `high - low` is computed in float64, and the bounds are those of [low, high). The 16-bit types round y
 *  toward zero.
 *
 *  #### Normal
 *
 *  Elements 2j and 2j + 1 are a Box-Muller pair, from their words a and b. t is 8 in float32 and 32 in
 *  float64.
 *
 *      radius = sqrt(log((a >> t) * 2^(t - w), (a mod 2^t + 1/2) * 2^-w) * -2)     both parts are exact
 *      q = ((b + 2^(w - 3)) mod 2^w) >> (w - 2)                                    the nearest quarter turn
 *      x = float((4 b + 2) mod 2^w, read as signed) * 2^-w
 *      s = x * SIN(x * x);  c = COS(x * x)
 *      (even, odd) = (c, s), (-s, c), (-c, -s) or (s, -c), for q = 0, 1, 2 or 3
 *      y = fma(radius * (even or odd), std, mean)
 *
 *  The largest magnitude before scaling is 6.76 in float32 and 9.49 in float64.
 *
 *  #### Truncated normal
 *
 *  This is the inverse of the distribution function. The bounds of `clamp` are those of [fma(lower, std,
 *  mean), fma(upper, std, mean)] in float64, or the point `mean` if `std` is 0.
 *
 *  ##### Helpers, always in float64
 *
 *      expm(x):   0 if x > 700;  n = fma(x, 0x1.71547652b82fep0, 2^52) - 2^52
 *                 return EXP(fma(n, 0x1.abc9e3b39803fp-56, fma(n, LN2, -x))) * 2^-n
 *      mills(x):  MILLS((x - 4) / (x + 4)) / (x + 4)
 *      Q(x):      fma(x * ERF(x * x), -0.5, 0.5) if x < 1                           the mass above x >= 0
 *                 d = expm(x * x * 0.5) * 0x1.9884533d43651p-2;  return 0 if d = 0, else d * mills(x)
 *      E(x):      x * ERF(x * x) if |x| < 1, else fma(Q(|x|), -2, 1) with the sign of x
 *
 *  ##### Unless the interval lies beyond 8
 *
 *  The interval is cut into 2^m cells of equal mass: m is 31 in float32 and 64 in float64. The constants
 *  are computed in float64:
 *
 *      ql = Q(|lower|);  qu = Q(|upper|)
 *      mass = |ql - qu| if lower >= 1 or upper <= -1, else |(E(upper) - E(lower)) * 0.5|
 *      cell = mass * 2^-m
 *      below = fma(cell, 0.5, ql if lower < 0 else 1 - ql)
 *      above = fma(cell, 0.5, qu if upper > 0 else 1 - qu)
 *      centre = fma(E(lower) + E(upper), 0.5, cell)
 *
 *  They are then rounded to the working type, and each element is:
 *
 *      n = u >> (w - m)
 *      v = fma(float(n - 2^(m - 1)), cell * 2, centre)
 *      z = -log(fma(float(n), cell * 4, below * 4) * fma(float(2^m - 1 - n), cell, above))
 *      g = GAIN_CENTRE(z - 2.5)              if z < 5
 *          GAIN_TAIL(sqrt(z) - 5)            otherwise, in float32
 *          GAIN_NEAR(sqrt(z) - 3.125)        if z < 16, in float64
 *          GAIN_TAIL(sqrt(z) - 6.5)          otherwise, in float64
 *      y = clamp(fma(v * g, std, mean))
 *
 *  ##### If lower >= 8 or upper <= -8
 *
 *  All of this is in float64, whatever w is. y is then rounded to float32 for the narrower types, and from
 *  there to 16 bits. `near` and `far` are the magnitudes of the bounds.
 *
 *      depth(d, r):  fma(d, fma(d, 0.5, near), log(mills(near) / r))
 *      beyond = expm(|depth(far - near, mills(far))|) if far - near < 100, else 0
 *
 *      n = u if upper < 0, else 2^w - 1 - u
 *      t = -log(fma((float(n) + 0.5) * 2^-w, 1 - beyond, beyond))
 *      k = 2 * t * mills(near);  d = k / (1 + sqrt(fma(k, mills(near), 1)))
 *      three times:  r = mills(near + d);  d = fma(t - depth(d, r), r, d)
 *      x = near + d, negated if upper < 0;  y = clamp(fma(x, std, mean))
 *
 *  #### Dropout
 *
 *  w is 16 for every type. An element is kept if u >= floor(p * 65536 + 0.5), and otherwise becomes +0,
 *  even a NaN. A kept element is multiplied, in the working type, by 1 / (1 - p) computed in float64.
 *
 *  #### Accuracy
 *
 *  Each polynomial's worst absolute error, with its coefficients as stored, against mpmath at 70 digits on
 *  200 points. G(z) is x / v, where v = erf(x / sqrt(2)) and z = -log(1 - v^2), and phi is the normal
 *  density. A test recomputes this table.
 *
 *  | Polynomial | Approximates | Argument | Worst error |
 *  |---|---|---|---|
 *  | `LOG32` | (log(1 + f) - f) / f^2 | -0.293 to 0.4143 | 3.4e-8 |
 *  | `SIN32` | sin(pi x / 2) / x, in x^2 | 0 to 0.25 | 5.3e-8 |
 *  | `COS32` | cos(pi x / 2), in x^2 | 0 to 0.25 | 6.7e-9 |
 *  | `GAIN32_CENTRE` | G(z), in z - 2.5 | -2.5 to 2.5 | 6.7e-8 |
 *  | `GAIN32_TAIL` | G(z), in sqrt(z) - 5 | -2.77 to 2.6 | 4.0e-7 |
 *  | `LOG64` | (2 atanh(s) - 2 s) / s^3, in s^2 | 0 to 0.02944 | 3.2e-16 |
 *  | `SIN64` | sin(pi x / 2) / x, in x^2 | 0 to 0.25 | 6.2e-17 |
 *  | `COS64` | cos(pi x / 2), in x^2 | 0 to 0.25 | 1.5e-17 |
 *  | `GAIN64_CENTRE` | G(z), in z - 2.5 | -2.5 to 2.5 | 9.3e-17 |
 *  | `GAIN64_NEAR` | G(z), in sqrt(z) - 3.125 | -0.89 to 0.875 | 3.7e-16 |
 *  | `GAIN64_TAIL` | G(z), in sqrt(z) - 6.5 | -2.5 to 2.5 | 5.5e-16 |
 *  | `EXP64` | exp(x) | -0.3467 to 0.3467 | 1.2e-17 |
 *  | `ERF64` | erf(x / sqrt 2) / x, in x^2 | 0 to 1 | 6.2e-17 |
 *  | `MILLS64` | (x + 4) Q(x) / phi(x), in (x - 4) / (x + 4) | -1 to 1 | 1.2e-16 |
 *
 *  The worst error of whole standard values, rounding included, against `long double`. The test takes
 *  words from across the whole range, most densely at the ends and at each quarter turn. eps is 2^-24 in
 *  float32 and 2^-53 in float64.
 *
 *  - The normal, on 2^20 values and relative to each value's own magnitude: 4.6 eps in float32, and 4.2
 *    eps in float64.
 *  - The truncated normal, on 2^16 values in each of 10 intervals and relative to that magnitude, or 1 if
 *    greater: 5.5 eps in float32, and 4.6 eps in float64.
 */

/** ### The names and keys of named streams
 *
 *  A name depends on what the mesh is, and not on when it was made. Names and keys are frozen. These are
 *  the parts of the name `eval:(dp=all/2,tp=3/4)@0`:
 *
 *  - `eval:`: the label, if there is one.
 *  - `dp=all/2`: a replicated or partial axis, and its size.
 *  - `tp=3/4`: a sharded axis: the rank's coordinate, and the size.
 *  - `@0`: the mesh's process ids run up from 0.
 *  - `#` and 16 hexadecimal digits, instead: any other ids: `Key(0).fold(*ids).to_seed()`.
 *
 *  The stream's key is `Key(seed).fold("rankwise.streams", name)`, and `next_key` folds 0, 1, 2 and so on
 *  into that. The tests find no repeated seed on a fully sharded 32 x 4 x 8 mesh; under Paddle's formula,
 *  80% of its ranks share one with another.
 *
 *  A saved set holds each stream's key, its count of keys taken and its generator's state. It leaves out
 *  the generator's state outside the scopes. PyTorch's CPU generator reads only 32 bits of a seed, so
 *  among many thousands of streams two may coincide there.
 */

/** ### Details of the draws
 *
 *  A draw refuses p outside [0, 1], NaN or reversed bounds, a negative `std`, a parameter that the type
 *  cannot hold, an interval with no value of the type in it, and a buffer that is too small. It works in
 *  about 32 KiB of each thread's stack, and by default takes one thread for each 2^19 elements. A partial
 *  shard draws the same values on each rank, like a replica. In a row-keyed draw, a shard may cut the
 *  rows' columns, but may not be flat. The bias of an integer draw is under 2^-64.
 *
 *  The "avx2" kernels need AVX2, FMA and BMI2, and "avx512" needs AVX-512 F, BW, DQ and VL. The "portable"
 *  float draws are slow on a CPU without fused multiply-add. Integers, and truncated normals wholly beyond
 *  8 standard deviations, use vectors only for their bits.
 *
 *  On a GPU, a draw queues kernels and returns. It neither waits nor allocates, so it can be captured into
 *  a graph. The first draw in a context loads the kernels, which may do both.
 *
 *  - Results equal the CPU's, but for the payloads of NaNs.
 *  - Memory must be aligned to its elements. Loads and stores are 16 bytes wide where the last dimension
 *    has stride 1 and an element whose global index is a multiple of 16 lies on a multiple of 16 bytes.
 *    Elsewhere, as in a transposed or channels-last tensor, they go an element at a time.
 *  - A shard takes one launch if each dimension's ranges have one length and spacing, as even, strided and
 *    zig-zag layouts do. Each further group of ranges multiplies the launches.
 */

/** ### How the draws are tested
 *
 *  - The values are as defined: on each kernel, Random123's known answers and 165 rows of our own; an
 *    independent Python reference.
 *  - Kernels, threads and layouts agree: 1,500 seeded random draws, layouts, strides and thread counts
 *    reach one digest on each kernel.
 *  - The distributions are right: four moments and Kolmogorov-Smirnov on 12 laws in two types; tail counts
 *    to 5 standard deviations; chi-squared on integers and neighbouring values.
 *
 *  `scripts/dieharder` runs dieharder on one key's stream, and on 64 sibling keys' streams interleaved
 *  word by word. It is not part of `scripts/test`. With dieharder 3.31.1, tests 0 to 4, 8 to 13, 15, 16,
 *  100 to 102 and 204 to 209 all passed on both. On the siblings, tests 11 and 102 each had one weak
 *  result, which passed with more samples. The long tests 17 and 200 to 203 have not been run, nor those
 *  that dieharder rates suspect or unusable.
 */

#endif
