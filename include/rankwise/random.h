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

/** Named streams, for code that draws from a stateful generator. docs/named-streams.md is the guide. */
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

#endif
