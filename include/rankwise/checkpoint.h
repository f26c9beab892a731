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

/** Opens `step`, or RW_NEWEST_STEP, of the run directory `path`, which may also be one step's directory.
 *  Reads only the manifest. RW_ERR_NOT_FOUND without such a step, RW_ERR_FORMAT if it is damaged, and
 *  RW_ERR_UNSUPPORTED if its format is newer than this library. */
RW_API RW_NODISCARD rw_status rw_checkpoint_open(const char *path, uint64_t step, rw_checkpoint **out);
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
} rw_export_options;
#define RW_EXPORT_OPTIONS_INIT RW_INIT(rw_export_options)

/** Writes whole tensors to one safetensors file, through a buffer of fixed size. `path` is replaced whole or
 *  not at all. `options` may be NULL. */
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

#endif
