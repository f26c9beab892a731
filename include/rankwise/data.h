/** @file
 *  The order of samples, batch schedules and worker seeds. docs/formats.md defines the frozen parts.
 *
 *  A position counts samples from the start of the run, and the whole data state is one of them: the samples
 *  consumed. Nothing here is collective. A schedule never changes, so threads may share one. */
#ifndef RANKWISE_DATA_H
#define RANKWISE_DATA_H

#include <rankwise/random.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The most items in a permutation or a data set, so that an index also fits a signed integer. */
#define RW_MAX_SAMPLES ((uint64_t)INT64_MAX)

/** Writes entries `first` to `first + count - 1` of the key's permutation of 0 to `size` - 1, in constant
 *  memory and at a cost that does not depend on `first`. It counts as the key's one draw. */
RW_API RW_NODISCARD rw_status rw_permutation_read(rw_key key, uint64_t size, uint64_t first, uint64_t *values,
                                                  size_t count);

/** Likewise for any entries: replaces each number in `values` by the entry of that number. */
RW_API RW_NODISCARD rw_status rw_permutation_apply(rw_key key, uint64_t size, uint64_t *values, size_t count);

/** Finds which entry holds `value`. */
RW_API RW_NODISCARD rw_status rw_permutation_find(rw_key key, uint64_t size, uint64_t value, uint64_t *entry);

/* Below, `key` is the run's own key. Each function folds a name of its own into it. */

/** The key whose permutation orders an epoch. */
RW_API rw_key rw_epoch_key(rw_key key, uint64_t epoch);

/** The key for one sample's own randomness, such as its augmentation. */
RW_API rw_key rw_sample_key(rw_key key, uint64_t position);

/** The key for a micro-batch's activations, from the position of its first sample. */
RW_API rw_key rw_microbatch_key(rw_key key, uint64_t position);

/** Writes the indices that `count` positions from `position` on read in a data set of `size` samples.
 *  They run on across the ends of epochs. */
RW_API RW_NODISCARD rw_status rw_sample_indices(rw_key key, uint64_t size, uint64_t position,
                                                uint64_t *indices, size_t count);

/** A loader worker's key. rw_key_words() of it fills a generator's whole state. */
RW_API RW_NODISCARD rw_status rw_worker_key(rw_key key, uint64_t epoch, int rank, int worker, rw_key *out);

/** The first 64 bits of that key's stream, for the run whose key is rw_key_from_seed(seed). */
RW_API RW_NODISCARD rw_status rw_worker_seed(uint64_t seed, uint64_t epoch, int rank, int worker,
                                             uint64_t *out);

/** Megatron-LM's batch options. Batch sizes go up to 2^31 - 1. */
typedef struct rw_batch_options {
    size_t struct_size;
    int64_t micro_batch_size;
    int64_t global_batch_size; /**< With `step_schedule`, either 0 or its last batch size. */
    /** Grows the batch from `rampup_start` to the global size over `rampup_samples`. All 0 for none. */
    int64_t rampup_start, rampup_increment, rampup_samples;
    const char
        *step_schedule;      /**< "threshold:batch" entries, as in "0:768 250B:1536". NULL or "" for none. */
    int64_t seq_length;      /**< If not 0, the thresholds count tokens, at this many a sample. */
    bool decrease_if_needed; /**< Round a batch that does not divide down, instead of refusing it. */
} rw_batch_options;
#define RW_BATCH_OPTIONS_INIT RW_INIT(rw_batch_options)

/** A run's batch sizes: Megatron's schedules evaluated as if on one rank, so none depends on the layout. */
typedef struct rw_schedule rw_schedule;

/** A global batch size of 0 stands for one micro-batch. Every batch that the schedule can reach is checked
 *  now, so that none fails in mid-run. */
RW_API RW_NODISCARD rw_status rw_schedule_create(const rw_batch_options *options, rw_schedule **out);

/** The inverse of rw_schedule_text(). */
RW_API RW_NODISCARD rw_status rw_schedule_parse(const char *text, rw_schedule **out);
RW_API void rw_schedule_destroy(rw_schedule *schedule);

/** The canonical form, such as "micro=2 global=24", to store and to compare. It belongs to the schedule. */
RW_API const char *rw_schedule_text(const rw_schedule *schedule);

RW_API int64_t rw_schedule_micro_batch_size(const rw_schedule *schedule);

/** The global batch of the step that begins after `consumed` samples: a multiple of the micro-batch. */
RW_API int64_t rw_schedule_batch_size(const rw_schedule *schedule, uint64_t consumed);

/** The largest batch that it ever gives. */
RW_API int64_t rw_schedule_max_batch_size(const rw_schedule *schedule);

/** One step, and one data-parallel rank's part of it. Micro-batch m begins at
 *  `position + m * micro_batch_size`, and the next step at `position + batch_size`. */
typedef struct rw_batch {
    uint64_t position;
    int64_t batch_size, micro_batch_size;
    int64_t microbatch_count; /**< Over all ranks. */
    int64_t local_first;      /**< The number of this rank's first micro-batch. */
    int64_t local_count;      /**< May be 0. */
} rw_batch;

/** The step that begins after `consumed` samples. Each rank has a contiguous range of its micro-batches. */
RW_API RW_NODISCARD rw_status rw_schedule_batch(const rw_schedule *schedule, uint64_t consumed, int dp_rank,
                                                int dp_size, rw_batch *out);

/** Likewise, dealt either way: the rank's micro-batch i has the number `local_first + i * local_stride`.
 *  A contiguous range has a stride of 1. Round-robin gives a rank as many micro-batches, but the first is
 *  `dp_rank`, even if it has none, and the stride is `dp_size`. */
RW_API RW_NODISCARD rw_status rw_schedule_deal(const rw_schedule *schedule, uint64_t consumed, int dp_rank,
                                               int dp_size, bool round_robin, rw_batch *out,
                                               int64_t *local_stride);

/** A rank's contiguous part of `total` micro-batches. The first `total % dp_size` ranks take one more. */
RW_API RW_NODISCARD rw_status rw_microbatch_range(int64_t total, int dp_rank, int dp_size, int64_t *first,
                                                  int64_t *count);

/** Where the run stands `steps` steps after `consumed` samples. */
RW_API RW_NODISCARD rw_status rw_schedule_advance(const rw_schedule *schedule, uint64_t consumed,
                                                  uint64_t steps, uint64_t *out);

/** How many steps from `consumed` on begin before position `stop`. */
RW_API RW_NODISCARD rw_status rw_schedule_count_steps(const rw_schedule *schedule, uint64_t consumed,
                                                      uint64_t stop, uint64_t *steps);

/** Reads one rank's samples in order, step after step, in constant memory. For one thread at a time. */
typedef struct rw_sampler rw_sampler;

typedef struct rw_sampler_options {
    size_t struct_size;
    rw_key key;    /**< The run's key. */
    uint64_t size; /**< Samples in the data set. */
    int dp_rank, dp_size;
    bool shuffle;     /**< If false, position p reads index p % size. */
    uint64_t start;   /**< The samples consumed so far. */
    uint64_t stop;    /**< The steps that begin before this position are read, each of them whole. */
    bool round_robin; /**< How micro-batches are dealt: see rw_schedule_deal(). */
} rw_sampler_options;
#define RW_SAMPLER_OPTIONS_INIT                                                                              \
    RW_INIT_WITH(rw_sampler_options,                                                                         \
                 RW_DEFAULT(dp_size, 1) RW_DEFAULT(shuffle, true) RW_DEFAULT(stop, RW_MAX_SAMPLES))

/** `schedule` must outlive the sampler. */
RW_API RW_NODISCARD rw_status rw_sampler_create(const rw_schedule *schedule,
                                                const rw_sampler_options *options, rw_sampler **out);
RW_API void rw_sampler_destroy(rw_sampler *sampler);

/** How many samples this rank has yet to read. */
RW_API uint64_t rw_sampler_remaining(const rw_sampler *sampler);

/** Writes the rank's next indices and, unless `positions` is NULL, their positions. `*count` falls short of
 *  `capacity` only at the end. */
RW_API RW_NODISCARD rw_status rw_sampler_read(rw_sampler *sampler, uint64_t *indices, uint64_t *positions,
                                              size_t capacity, size_t *count);

/** Megatron-LM's micro-batch calculator, whose batches must divide by the data-parallel size. It is for
 *  programs that keep Megatron's loop; a run that may change layout wants rw_schedule. */
typedef struct rw_batch_calculator rw_batch_calculator;

/** Starts at 0 samples, unchecked. It needs a global batch size or a step schedule. */
RW_API RW_NODISCARD rw_status rw_batch_calculator_create(const rw_batch_options *options, int dp_size,
                                                         rw_batch_calculator **out);
RW_API void rw_batch_calculator_destroy(rw_batch_calculator *calculator);

/** Call before each step. With `check`, a batch that the ranks cannot share evenly fails and changes
 *  nothing. As in Megatron, a count of 0 micro-batches is no failure. */
RW_API RW_NODISCARD rw_status rw_batch_calculator_update(rw_batch_calculator *calculator, int64_t consumed,
                                                         bool check);

/** Micro-batches for each rank. */
RW_API int64_t rw_batch_calculator_microbatch_count(const rw_batch_calculator *calculator);
RW_API int64_t rw_batch_calculator_global_batch_size(const rw_batch_calculator *calculator);

/** The global batch after `decrease_if_needed` has rounded it down. */
RW_API int64_t rw_batch_calculator_running_batch_size(const rw_batch_calculator *calculator);

#ifdef __cplusplus
}
#endif

/** ### Batch schedules in detail
 *
 *  After c samples, a ramp-up from S to G by increments of I over R samples gives G if c > R, and
 *  otherwise S + I * trunc(c / (R / n)), with n = (G - S) / I.
 *
 *  The ramp-up divides in doubles, as Megatron-LM does, so a few boundaries fall one increment below exact
 *  arithmetic. It needs S < G, R > 0, and I dividing G - S.
 *
 *  A ramp-up of more than a million increments is refused, unless it lasts at most 5 * 10^11 * I samples
 *  and so leaps over all but a million of them.
 *
 *  A step schedule gives the batch of the last threshold that is at most c.
 *
 *  A step schedule's entries are separated by spaces or commas, in any order, and one threshold is 0.
 *  Numbers may end in K, M, B or T; the product is a double, truncated, so `1.001K` is 1000. `10.000` is
 *  refused, since it may mean ten or ten thousand. With `seq_length`, thresholds count tokens and are
 *  divided by it, rounding down. It combines with neither a ramp-up nor `decrease_if_needed`. In a run, a
 *  program's own default for `--seq-length` counts as a length. `rankwise-train` has one, so its
 *  thresholds are always tokens, and it refuses a schedule unless you give `--seq-length` too.
 *
 *  A schedule's canonical text is what a checkpoint stores. It counts samples, and leaves out options and
 *  entries that change no batch:
 *
 *      micro=2 global=24
 *      micro=4 global=17 rampup=5,4,99 decrease
 *      micro=2 steps=0:768,61035156:1536
 *
 *  A schedule needs each batch to be a multiple of the micro-batch, and checks them all when it is made.
 *  Megatron's calculator needs a multiple of the micro-batch times the data-parallel size, and checks a
 *  batch that is not constant only at an update. `decrease_if_needed` rounds down to that multiple, which
 *  in the calculator's ramp-up may be 0. The calculator matches the results recorded from Megatron in
 *  `tests/vectors/microbatches.tsv`, and gives an error where Megatron divides by zero.
 */

/** ### How the order is tested
 *
 *  - To show that the permutation is a bijection, the tests check every entry, for each N up to 5,000 and
 *    seven sizes up to 2^24 + 1, and the inverse of 601 entries, at 2^k - 1, 2^k and 2^k + 1 up to 2^63 -
 *    1.
 *  - They test positions and adjacent pairs for uniformity by chi-squared over 20,000 keys, at 14 sizes
 *    from 2 to 512.
 *  - To show that all orders are equally likely, they apply chi-squared to the 120 orders of 5, and count
 *    odd against even permutations of 256.
 *  - They compare the portable kernel with each kernel that the CPU runs, at every width.
 *
 *  The tests find no repeated worker seed over 1,024 ranks x 16 workers x 100 epochs.
 */

#endif
