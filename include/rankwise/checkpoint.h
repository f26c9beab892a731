/** @file
 *  Saving tensors from any layout, and loading them on any other.
 *
 *  An rw_store is one job's hold on a run directory: it resumes from it and saves to it. An rw_checkpoint is
 *  one saved step, open for reading; it needs no store, so tools can read beside a running job. Each handle
 *  is for one thread at a time. docs/checkpoints.md is the manual. */
#ifndef RANKWISE_CHECKPOINT_H
#define RANKWISE_CHECKPOINT_H

#include <rankwise/base.h>
#include <rankwise/comm.h>
#include <rankwise/cuda.h>
#include <rankwise/mesh.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The format that this library writes, and the newest that it reads. */
#define RW_CHECKPOINT_FORMAT 1

/** What a step holds besides its tensors. */
typedef struct rw_checkpoint_info {
    size_t struct_size;
    uint64_t step;    /**< Steps completed. Below 2^63. */
    uint64_t samples; /**< Samples consumed. Below 2^63. */
    uint64_t seed;
    const char *schedule; /**< The batch schedule, as text. NULL is saved as "". */
    const char *metadata; /**< The caller's JSON text, kept byte for byte. NULL is saved as "null". */
} rw_checkpoint_info;
#define RW_CHECKPOINT_INFO_INIT RW_INIT(rw_checkpoint_info)

/** Lets a save or a read reach memory that the CPU cannot address, such as a GPU's. Pass one to
 *  rw_store_save_staged() or rw_checkpoint_read_staged(), with each device tensor's address as its `data`:
 *
 *      static rw_status to_host(void *gpu, const rw_tensor *tensor, size_t offset, void *host, size_t bytes)
 *      {
 *          return gpu_copy_and_wait(gpu, host, (char *)tensor->data + offset, bytes);
 *      }
 *      rw_staging staging = {sizeof staging, gpu, .to_host = to_host};
 *      rw_store_save_staged(store, &info, tensors, count, &staging);
 *
 *  The bytes pass through one host buffer, a bufferful at a time, and the files are the same as from host
 *  memory. The library never reads through a device tensor's `data`, and only compares it to find tied
 *  weights. The functions run on the calling thread, get a pointer into the caller's own array of tensors,
 * and must make no collective call. Ranks may differ in what they stage. */
typedef struct rw_staging {
    size_t struct_size;
    void *context;
    /** Whether a tensor is on the device, so that host tensors can go in the same call. NULL says all are. */
    bool (*on_device)(void *context, const rw_tensor *tensor);
    /** Each copies `bytes` (never 0), at byte `offset` of the tensor's shard, and returns once that is done.
     *  `host` is the start of the buffer. A failure, made with rw_set_error(), ends the save or the read.
     *  A save needs only the first, and a read only the second. */
    rw_status (*to_host)(void *context, const rw_tensor *tensor, size_t offset, void *host, size_t bytes);
    rw_status (*from_host)(void *context, const rw_tensor *tensor, size_t offset, const void *host,
                           size_t bytes);
    void *buffer;        /**< Such as pinned memory. NULL takes it from the C heap, for the call. */
    size_t buffer_bytes; /**< At least RW_STAGING_MIN_BYTES. With no `buffer`, 0 selects 16 MiB. */
} rw_staging;
#define RW_STAGING_MIN_BYTES ((size_t)256 << 10)
#define RW_STAGING_INIT RW_INIT(rw_staging)

/** A staging for one NVIDIA GPU, over `buffer_bytes` of pinned memory; 0 selects 16 MiB. It tells device
 *  tensors from the host's by their addresses, and copies after the stream's earlier work. */
RW_API RW_NODISCARD rw_status rw_cuda_staging_create(rw_cuda_stream stream, size_t buffer_bytes,
                                                     rw_staging **out);
RW_API void rw_cuda_staging_destroy(rw_staging *staging);

/* Reading one step. Nothing here is collective, takes the lease or changes the run directory. */

typedef struct rw_checkpoint rw_checkpoint;

#define RW_NEWEST_STEP UINT64_MAX

/** The committed steps of a run directory, ascending. rw_free() `*steps`.
 *  RW_ERR_NOT_FOUND if there is no such directory. */
RW_API RW_NODISCARD rw_status rw_checkpoint_list(const char *run_dir, uint64_t **steps, size_t *count);

/** Likewise the steps that have data but no manifest, where no interrupted save or removal explains it. They
 *  are damaged: opening one gives RW_ERR_FORMAT. */
RW_API RW_NODISCARD rw_status rw_checkpoint_list_orphans(const char *run_dir, uint64_t **steps,
                                                         size_t *count);

#define RW_TAG_BYTES 64

/** A name that rw_run_save_tagged() has given to a step. */
typedef struct rw_tag {
    char name[RW_TAG_BYTES];
    uint64_t step;
} rw_tag;

/** The tags of a run directory, by name. rw_free() `*tags`. RW_ERR_FORMAT if one is damaged. */
RW_API RW_NODISCARD rw_status rw_checkpoint_list_tags(const char *run_dir, rw_tag **tags, size_t *count);

/** Opens `step`, or RW_NEWEST_STEP, of the run directory `path`, which may also be one step's directory, or a
 *  tag's file, RUN_DIR/checkpoints/tags/TAG.
 *  Reads only the manifest. RW_ERR_NOT_FOUND without such a step, RW_ERR_FORMAT if it is damaged, and
 *  RW_ERR_UNSUPPORTED if its format is newer than this library. */
RW_API RW_NODISCARD rw_status rw_checkpoint_open(const char *path, uint64_t step, rw_checkpoint **out);
RW_API RW_NODISCARD rw_status rw_checkpoint_open_tagged(const char *run_dir, const char *tag,
                                                        rw_checkpoint **out);
RW_API void rw_checkpoint_close(rw_checkpoint *checkpoint);

/** These results last until the checkpoint is closed. The info's strings are never NULL. */
RW_API const rw_checkpoint_info *rw_checkpoint_get_info(const rw_checkpoint *checkpoint);
RW_API const char *rw_checkpoint_path(const rw_checkpoint *checkpoint);

/** How many ranks saved it, and the total size of its tensor files. */
RW_API int rw_checkpoint_world_size(const rw_checkpoint *checkpoint);
RW_API uint64_t rw_checkpoint_bytes(const rw_checkpoint *checkpoint);

/** A global tensor in a checkpoint. Only the library makes these. */
typedef struct rw_saved_tensor {
    const char *name;
    rw_dtype dtype;
    int ndim;
    const int64_t *shape;
    const char *same_as; /**< The earlier tensor whose memory this one shared, or NULL. */
} rw_saved_tensor;

/** The tensors, in the order that they were given to the save, and by name. NULL if there is no such one. */
RW_API size_t rw_checkpoint_tensor_count(const rw_checkpoint *checkpoint);
RW_API const rw_saved_tensor *rw_checkpoint_tensor_at(const rw_checkpoint *checkpoint, size_t index);
RW_API const rw_saved_tensor *rw_checkpoint_find_tensor(const rw_checkpoint *checkpoint, const char *name);

/** The tensors that a run had never changed, as a JSON object of names and hexadecimal digests, for
 * rw_free(). With --no-save-frozen they were not written, and rw_checkpoint_find_tensor() does not find them.
 */
RW_API RW_NODISCARD rw_status rw_checkpoint_frozen(const rw_checkpoint *checkpoint, char **json);

/** Fills each tensor's shard, whatever layout saved it. Reads only the blocks that hold those elements, and
 *  checks each against its checksum. RW_ERR_NOT_FOUND for an unknown name, and RW_ERR_MISMATCH for another
 *  type or global shape, before any data changes. RW_ERR_FORMAT for damage, after some may have. */
RW_API RW_NODISCARD rw_status rw_checkpoint_read(rw_checkpoint *checkpoint, const rw_tensor *tensors,
                                                 size_t count);

/** Likewise into device memory. With NULL `staging` it is rw_checkpoint_read(). */
RW_API RW_NODISCARD rw_status rw_checkpoint_read_staged(rw_checkpoint *checkpoint, const rw_tensor *tensors,
                                                        size_t count, const rw_staging *staging);

/** Checks every byte of the step. RW_ERR_FORMAT names the first damage. */
RW_API RW_NODISCARD rw_status rw_checkpoint_verify(rw_checkpoint *checkpoint);

typedef struct rw_export_options {
    size_t struct_size;
    /** Exports the tensors named "OBJECT/NAME", as NAME. NULL is "model"; "" is every tensor, in full. */
    const char *object;
    /** Writes tensors that shared memory under each of their names, and not just the first. */
    bool untie;
    /** Unless it is 0, DIR/model.safetensors becomes Hugging Face's shards of at most this much data,
     *  DIR/model-00001-of-0000N.safetensors, and DIR/model.safetensors.index.json. A larger tensor has a
     * shard to itself. An earlier export of that name is removed, and the index is written last. */
    uint64_t max_shard_bytes;
    /** As `trainable`, with the names that PEFT's file gives this adapter's tensors. Its first is "default".
     */
    const char *adapter;
    /** Leaves out the tensors of rw_checkpoint_frozen(). */
    bool trainable;
} rw_export_options;
#define RW_EXPORT_OPTIONS_INIT RW_INIT(rw_export_options)

/** Writes whole tensors to one safetensors file, through a buffer of fixed size. `path` is replaced whole or
 *  not at all. One file is refused beside an index of shards of the same name. `options` may be NULL. */
RW_API RW_NODISCARD rw_status rw_checkpoint_export(rw_checkpoint *checkpoint, const char *path,
                                                   const rw_export_options *options);

/* Holding a run directory. A collective call here fails on every rank, with one message, or on none. */

typedef struct rw_store rw_store;

/** Rank 0's values apply. */
typedef struct rw_store_options {
    size_t struct_size;
    uint64_t keep_last;  /**< A save removes all but this many of the newest steps. 0 keeps every step. */
    uint64_t keep_every; /**< Steps that are multiples of this are kept too. 0 for none. */
    int64_t lease_ms;    /**< How long the lease outlives its last heartbeat. 0 selects one minute. */
} rw_store_options;
#define RW_STORE_OPTIONS_INIT RW_INIT(rw_store_options)

/** Creates `run_dir` if need be, takes its lease, and checks that it is one directory on every rank.
 *  RW_ERR_INVALID for a URL or a part of a run directory, RW_ERR_FORMAT if it has saved before and has lost
 *  every step, and RW_ERR_IO if its file system lacks an operation that a run needs.
 *  A holder that has gone silent is waited out; one that is alive gives RW_ERR_STATE. On rank 0 a thread
 *  keeps the lease until the store is closed. `comm` must outlive the store, and NULL stands for this process
 *  alone. `options` may be NULL. Collective. */
RW_API RW_NODISCARD rw_status rw_store_open(rw_comm *comm, const char *run_dir,
                                            const rw_store_options *options, rw_store **out);

/** Gives the lease back. In a forked child it only frees memory. Not collective. */
RW_API void rw_store_close(rw_store *store);

/** Loads the caller's state with rw_checkpoint_read(). It must make no collective call, since another rank
 *  may have failed before its own. It runs again, on an older step, if any rank meets damage. */
typedef rw_status (*rw_store_loader)(void *context, rw_checkpoint *checkpoint);

/** Finds the newest whole step. `*out` is the caller's to close, or NULL if nothing was ever saved.
 *
 *  With a loader, each rank reads only what that asks for. With NULL, the ranks first share the work of
 *  checking every byte, and the caller reads from `*out` afterwards. Damaged steps that are newer than the
 *  one returned are moved aside, with a warning in the log. Nothing moves if every step is damaged
 *  (RW_ERR_FORMAT), a step has a newer format (RW_ERR_UNSUPPORTED), or the loader fails for a reason of its
 *  own. Collective. */
RW_API RW_NODISCARD rw_status rw_store_resume(rw_store *store, rw_store_loader load, void *context,
                                              rw_checkpoint **out);

/** Commits a step durably, then removes the steps that the options do not keep. If tensors have turned NaN or
 *  infinite, the last step in which they had not is kept as well.
 *
 *  Each rank lists what it holds, and the lists may differ. The distinct shards of a name must cover its
 *  tensor exactly once. Ranks with equal shards are taken to hold equal values, and share the writing. Memory
 *  given under two names is stored once. The step, samples and seed must agree between ranks; the schedule
 *  and metadata are rank 0's. RW_ERR_STATE if this step or a later one is saved already, or the lease is
 *  lost. A failure leaves earlier steps whole. Collective. */
RW_API RW_NODISCARD rw_status rw_store_save(rw_store *store, const rw_checkpoint_info *info,
                                            const rw_tensor *tensors, size_t count);

/** Likewise from device memory. With NULL `staging` it is rw_store_save(), and ranks may call either. */
RW_API RW_NODISCARD rw_status rw_store_save_staged(rw_store *store, const rw_checkpoint_info *info,
                                                   const rw_tensor *tensors, size_t count,
                                                   const rw_staging *staging);

/** Gives the newest committed step, the same on every rank, or returns false. Not collective. */
RW_API bool rw_store_newest_step(const rw_store *store, uint64_t *step);

/** Who holds a run directory's lease. */
typedef struct rw_lease_holder {
    bool held; /**< False if nobody does, or the holder is dead or has been silent for too long. */
    char host[256];
    int64_t pid;
    int64_t silent_ms; /**< Since the last heartbeat, by this machine's clock. */
} rw_lease_holder;

/** Looks without changing anything. A holder that seems silent for too long is first watched for up to 3 s,
 *  since clocks may disagree. Not collective. */
RW_API RW_NODISCARD rw_status rw_store_holder(const char *run_dir, rw_lease_holder *out);

#ifdef __cplusplus
}
#endif

/** ### Checkpoint format 1
 *
 *  C and Python share this format, and it is frozen. `read_as_documented` in
 *  `tests/checkpoint/test_command.py` is a short reader that follows this section.
 *
 *      RUN_DIR/
 *        lease/000000001.json
 *        rankwise-unsaved                  empty, until a step is committed
 *        rankwise-saved                    empty, from then on
 *        checkpoints/
 *          step-000000120/                 the step, padded to at least 9 digits
 *            manifest.json
 *            rank-00000.safetensors ...    the rank, padded to at least 5; none if it had nothing to write
 *          step-000000140/
 *            unfinished                    in place of the manifest, while a step is saved or removed
 *          damaged-step-000000100/         moved aside by a resume or a save, and never read again
 *
 *  Every **checksum** is XXH3-64 with seed 0, as 16 lower-case hexadecimal digits. It finds accidents, not
 *  forgeries.
 *
 *  #### The order of a commit
 *
 *  1. Rank 0 checks its lease, removes the unfinished steps, and moves aside the others that have no
 *     manifest.
 *  2. It creates the step's directory and an empty file `unfinished` in it, and syncs that directory.
 *  3. Each rank writes and syncs its file.
 *  4. Rank 0 syncs the step's directory, writes the manifest into `unfinished` and syncs it, checking its
 *     lease before and after.
 *  5. It renames that file to `manifest.json`. The step now exists.
 *  6. It syncs the step's directory and then `checkpoints/`.
 *  7. A job's first save creates `rankwise-saved` and removes `rankwise-unsaved`.
 *  8. For each step that is not kept, it renames the manifest to `unfinished`, removes the ranks' files,
 *     and removes `unfinished`, with a sync of that directory between each and the next.
 *
 *  So no crash leaves a rank's file with neither `manifest.json` nor `unfinished` beside it. Such a step
 *  is damaged.
 *
 *  #### The manifest
 *
 *  Two ranks each hold half the rows of a weight, which has two names, and both hold a bias:
 *
 *      {"format": 1,
 *      "step": 120,
 *      "samples": 960,
 *      "seed": "42",
 *      "schedule": "micro=2 global=8",
 *      "metadata": "{\"a\":1}",
 *      "world_size": 2,
 *      "block_bytes": 262144,
 *      "counts_nonfinite": true,
 *      "layouts": [
 *       {"shape": [6, 4], "pieces": [
 *        {"ranges":[[0,3],null],"ranks":[0]},
 *        {"ranges":[[3,6],null],"ranks":[1]}]},
 *       {"shape": [6], "pieces": [
 *        {"ranges":[null],"ranks":[0,1]}]}],
 *      "tensors": [
 *       {"name": "model/embed", "dtype": "float32", "layout": 0, "turn": 0, "parts": 1},
 *       {"name": "model/head", "same_as": "model/embed"},
 *       {"name": "model/bias", "dtype": "float32", "layout": 1, "turn": 0, "parts": 1}],
 *      "files": [
 *       {"rank": 0, "name": "rank-00000.safetensors", "bytes": 296, "header_checksum": "94b1790c5d62a3bc"},
 *       {"rank": 1, "name": "rank-00001.safetensors", "bytes": 176, "header_checksum": "289e4071c4a42e1f"}],
 *      "checksum": "3c0b68dba7bae872"}
 *
 *  - `format`: 1. A reader refuses a higher number, unless `checksum` shows it to be damage, and passes
 *    over fields that it does not know.
 *  - `step`, `samples`: Steps completed and samples consumed, below 2^63. `step` equals the directory's
 *    number.
 *  - `seed`: An unsigned 64-bit number in decimal, as a string.
 *  - `schedule`: The batch schedule, as text.
 *  - `metadata`: The caller's JSON text, as a string, byte for byte. A run keeps its options and state
 *    here.
 *  - `world_size`: How many ranks saved the step.
 *  - `block_bytes`: The bytes that one data checksum covers: 262,144 as written, and 4 KiB to 64 MiB as
 *    read.
 *  - `counts_nonfinite`: True if the tensors have the three fields for divergence below. 0.1 wrote none of
 *    these.
 *  - `frozen`: Optional. An object from the names of frozen tensors to their digests, as 16 hexadecimal
 *    digits. A name that `tensors` lacks was not written, and version 0.1 cannot resume such a step.
 *  - `layouts`: Each is a global `shape`, and `pieces` that hold each of its elements exactly once.
 *  - `tensors`: In the order that they were given to the save.
 *  - `files`: By ascending `rank`: its `name`, which must be that rank's standard one; its size in
 *    `bytes`; and the `header_checksum` of all that precedes its data, the 8-byte length included.
 *  - `checksum`: Of every byte before the file's last line, which is exactly `"checksum": "DIGITS"}` and a
 *    line feed. So a manifest that was edited or reformatted counts as damaged. A later format may drop
 *    this line, but not change its meaning.
 *
 *  A **piece** is a distinct shard that is not empty. It has the `ranks` that held it, and one of:
 *
 *  - `ranges`: For each dimension, `null` for all of it, or `[start, stop, start, stop, ...]`. The ranges
 *    of a dimension are laid end to end as listed, and the result is row-major.
 *  - `flat`: `[start, stop]` of the tensor, flattened row-major.
 *
 *  A **tensor** has a `name`, and either `same_as`, which names an earlier tensor whose bytes it shares,
 *  or:
 *
 *  - `dtype`: `float64`, `float32`, `float16`, `bfloat16`, `float8_e4m3fn`, `float8_e5m2`, `int8` to
 *    `int64`, `uint8` to `uint64`, or `bool`. All are little-endian.
 *  - `layout`: An index into `layouts`.
 *  - `parts`: Each piece of n elements is cut into this many parts of ceil(n / `parts`) elements, while
 *    they last. It is at most the number of any piece's ranks.
 *  - `turn`: Part k of a piece is in the file of `ranks[(turn + k) mod len(ranks)]`, under the tensor's
 *    name.
 *
 *  Either kind of tensor may also have:
 *
 *  - `nonfinite`: How many of its elements are NaN, +inf and -inf, as a list of three. It is left out if
 *    all are 0.
 *  - `expected`: Likewise, when the tensor was first seen, but with the fewest NaNs that any save has
 *    found.
 *  - `last_finite_step`: If it has diverged, the last step that was saved before it did, if there was one.
 *
 *  #### A rank's file
 *
 *  It is an ordinary safetensors file, with an entry for each part that is not empty. A whole piece has
 *  its local shape, and a smaller part has one dimension. Wider types come first, so every entry is
 *  aligned.
 *
 *  `__metadata__` maps each entry's name to the checksums of its blocks, end to end. Blocks count from the
 *  entry's first byte, and the last may be short. So the manifest's checksum covers each header, and a
 *  header its data.
 *
 *  #### Tags
 *
 *  `checkpoints/tags/TAG` holds `{"step": N}`. A tag has up to 63 letters, digits, `.`, `_` and `-`, and
 *  begins with a letter or a digit. Just before the manifest's rename, the file becomes
 *  `{"step": N, "until_then": M or null}`, which means N if that step is committed, and otherwise M. It is
 *  made plain after the commit, or by the next save. While a tag's file is damaged, retention removes
 *  nothing.
 *
 *  #### The lease
 *
 *  The file with the highest number is the holder's, and its modification time is the heartbeat. Taking
 *  over is creating the next number, which only one contender can do. The file is one JSON object:
 *
 *  - `host`, `pid`: The holder's rank 0.
 *  - `pid_space`, `started`: Its boot id and PID namespace, and its start time in clock ticks. They let
 *    another process prove that it is gone.
 *  - `token`: 32 random hexadecimal digits. Every rank must find them in its own `RUN_DIR`.
 *  - `lease_ms`: How long the lease outlives a heartbeat.
 *  - `run_dir`: Where it was taken. The same file in a copy of that directory holds nothing. It is absent
 *    or empty if unknown.
 */

/** ### Damaged, unfinished and lost steps
 *
 *  - If the job dies or the power fails, every step whose save returned is whole, unless retention had
 *    retired it. The step being saved is whole or does not exist.
 *  - If a disk is full or a write fails on one rank, the save fails on every rank with one message.
 *  - A damaged step is renamed to `damaged-step-N`, and never deleted.
 *  - If a read gives an I/O error or memory runs out, a resume fails and moves nothing, since the step may
 *    be good.
 *
 *  A step that is being saved or removed holds a file named `unfinished`, and only such a step's data is
 *  cleared by the next save. Any other step with data and no `manifest.json`, as after a copy that skipped
 *  JSON files, is damaged: `list` and `verify` warn of it, `rw_checkpoint_list_orphans()` lists it, and a
 *  resume or a job's first save moves it aside with a warning. So copy a step into place while no job is
 *  running there.
 *
 *  A directory that has no step to resume from is taken for a new run only if nothing shows that it ever
 *  had one. So a store refuses a directory that:
 *
 *  - lost its files to a purge, as on a scratch file system, so that a step's directory is empty.
 *  - lost `checkpoints/`, or the steps in it. It is known by the note `rankwise-saved`, or by a
 *    `damaged-step-N`. For a run of 0.1, its status or its trace shows a save.
 *  - is one step, or the `checkpoints/`, `lease/` or `tensorboard/` of a run. The error names the run
 *    directory.
 *
 *  A job that dies before its first save is committed leaves the note `rankwise-unsaved`, and the next job
 *  starts from nothing.
 *
 *  Durability rests on `fsync` and an atomic `rename`. The tests fail each file operation in turn, by
 *  error and by death, and then drop all that was not synced. `RANKWISE_TEST_EVERY_FAULT=1 pytest
 *  tests/checkpoint` extends the trainer's faults under MPI from a sample to every operation.
 */

/** ### Paths, copies and links
 *
 *  A URL such as `s3://bucket/run` is refused as a run directory, and also for `--load`,
 *  `--tensorboard-dir`, an export and the output of `tokenize`. So are `s3:/bucket/run`, as `pathlib`
 *  spells it, scp's `me@host:/run` and, under the usual names of remotes, rclone's `s3:bucket/run`. If a
 *  local folder has such a name, reach it as `./s3:/bucket/run`. When a store opens, it tries on a small
 *  file each operation that a run needs: seeking, syncing, reopening, appending, truncating and renaming.
 *
 *  A copy of a run directory is a run of its own, even one made with `cp -al`. No job changes a file that
 *  it shares with another directory: each gets its own trace before it writes, and the original's lease
 *  does not hold the copy. Only an event file of TensorBoard that the original still has open goes on
 *  growing in both.
 *
 *  `checkpoints/` may be a link to another disk, or a mount. Run directories that reach the same one share
 *  a lease, so only one of them runs at a time.
 */

/** ### Retention and divergence
 *
 *  Nothing is removed before the new step is durable, so leave room for one step more than you keep. A
 *  step with a damaged manifest, or a short or missing file, does not count as kept, and is moved aside
 *  when its turn comes. A job looks at the newest four after every save, and at the others once. Retention
 *  does not check the data, so keep at least 2 to survive a flipped bit in the newest. Files that no save
 *  wrote stay. A failed removal is a warning, and the next save tries again.
 *
 *  A save counts the NaNs and infinities of each tensor as it writes.
 *
 *  A tensor has diverged if it holds more NaNs, or more +inf, than when it was first seen, or any -inf
 *  where it had none. So a mask, a best loss that starts at infinity and a placeholder of NaNs have not. A
 *  run first sees its state as its steps begin, and a bare store at its first save. A tensor that appears
 *  later is first seen then, and so is one that changes its size while it is empty or holds such values.
 *  Placeholders that a save has found filled are expected no more.
 *
 *  - Each tensor is judged by itself. If tensors diverge at different saves, the last finite step of each
 *    is kept, so one that stays NaN for good leaves the others protected. A step is let go once its
 *    tensors are finite again.
 *  - Where there is no untrained state to compare with, a state is taken to have diverged if most of its
 *    float tensors hold NaN and most of its elements are NaN.
 *  - Steps that 0.1 saved have no counts. If the first save after them is not finite, rank 0 reads those
 *    tensors from the older steps, and takes the oldest for the start. `status` does the same, and in a
 *    step of over 64 MiB it reads only the start of each tensor.
 */

/** ### Taking the lease
 *
 *  One job at a time holds a run directory. Locks are unreliable on cluster file systems, so rank 0
 *  creates a file in `RUN_DIR/lease/`, and a thread touches it every second. A new job looks at the
 *  holder:
 *
 *  - If the holder closed its store, the new job starts at once.
 *  - If the holder was on this host, since this boot and in this PID namespace, and its process is gone,
 *    the new job starts at once.
 *  - If the holder beats twice while the new job watches, the new job fails, naming its host and process.
 *  - If the holder is silent, the new job waits until the last beat is a minute old (`lease_ms`,
 *    `lease_s`), and in any case for five beats, then takes over.
 *
 *  Beats are judged by the file system's clock, so hosts need not agree on the time. A job that was only
 *  paused finds its lease gone when it next writes: it checks before a save, just before the commit,
 *  before each removal, and in a run before each write of the trace, the status or the options. A check
 *  and its write are two operations, so a job that is paused between them still makes that one write.
 *
 *  If `checkpoints/` is a link or a mount, the job takes a second lease where the steps really are: in
 *  `lease/` beside them if that directory is named `checkpoints`, and otherwise in `lease/` among them.
 */

/** ### What a save and a resume cost
 *
 *  A read takes only the 256 KiB blocks that hold the elements it wants, so reading a few columns of a
 *  tensor that was saved by rows still touches most of its blocks. At most 32 files are open at once. With
 *  P ranks, T tensors and L layouts, where a layout is one way to cut one shape:
 *
 *  - A save takes 12 collectives of O(log P) messages each. Every rank holds 16 P bytes, a plan of 20
 *    bytes for each rank of each layout, and a header, and writes at most one file. Rank 0 also receives
 *    P - 1 messages in two of the collectives, holds every rank's L shards, and writes the manifest.
 *  - A resume takes 9 collectives. Rank 0 alone reads the manifest, and broadcasts it. Every rank holds
 *    the manifest, of O(L * P + T) bytes and about 20 times that while parsing it, and opens only the
 *    files that hold its elements.
 *
 *  A job lists its steps as it starts, and again only after a failure or if something else changes the
 *  names in `checkpoints/`, so a save costs the same however many are kept.
 *
 *  Choosing the writers takes rank 0 time in T * P, and planning a read takes each rank time in L * P.
 *  `tests/checkpoint/test_plan.c` runs these planners for 16,384 ranks in one process:
 *
 *  | 16,384 ranks | T | L | Gathered by rank 0 | Plan | Manifest |
 *  |---|---|---|---|---|---|
 *  | Every row sharded | 30 | 6 | 11.3 MB | 2.0 MB | 6.7 MB |
 *  | Rows and columns, 8 x 2,048 | 30 | 6 | 11.0 MB | 1.6 MB | 6.5 MB |
 *  | 2,048 replicas of 8 shards | 300 | 6 | 11.3 MB | 2.0 MB | 2.4 MB |
 *  | One flat buffer, as in ZeRO | 300 | 300 | 1.8 MB | 0.4 MB | 2.7 MB |
 *  | Three experts on each rank | 49,152 | 16,384 | 5.2 MB | 1.3 MB | 8.0 MB |
 *
 *  A further tensor with a known layout adds about 100 bytes to the manifest.
 */

#endif
