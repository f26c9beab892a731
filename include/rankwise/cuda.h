/** @file
 *  NVIDIA GPUs, through a driver that is loaded by the first call that needs it. See docs/hardware.md.
 *
 *  Draws (random.h), digests (cuda_digest.h), timers (metrics.h) and checkpoints (checkpoint.h) each take an
 *  rw_cuda_stream. Without a usable driver or GPU, such a call returns RW_ERR_UNSUPPORTED, and in a child
 *  forked after CUDA started, RW_ERR_STATE. Any thread may call these. Nothing here is collective. */
#ifndef RANKWISE_CUDA_H
#define RANKWISE_CUDA_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** As a device: that of the calling thread's current context, which must exist. */
#define RW_CUDA_CURRENT_DEVICE (-1)

/** Where work is queued. A call runs in the thread's current context if that is on `device`, and otherwise in
 *  the device's primary context, which the CUDA runtime and PyTorch use. It leaves the thread's as it was. */
typedef struct rw_cuda_stream {
    int device;   /**< A CUDA ordinal, or RW_CUDA_CURRENT_DEVICE. */
    void *handle; /**< A CUstream or cudaStream_t of that context. NULL is the legacy default stream. */
} rw_cuda_stream;

typedef struct rw_cuda_device {
    char name[256];
    int capability;     /**< 10 x major + minor: 90 is sm_90. */
    int driver_version; /**< The newest CUDA that the driver runs, as 1000 x major + 10 x minor. */
} rw_cuda_device;

/** The code that this build embeds, such as "sm_80 sm_90 compute_80", or NULL if it has no GPU kernels.
 *  Does not load the driver. */
RW_API const char *rw_cuda_kernels(void);

/** How many GPUs the process can see. Fails, saying why, rather than give 0. */
RW_API RW_NODISCARD rw_status rw_cuda_device_count(int *count);

/** Makes no context. */
RW_API RW_NODISCARD rw_status rw_cuda_describe(int device, rw_cuda_device *out);

/** Waits for what the stream has queued. */
RW_API RW_NODISCARD rw_status rw_cuda_synchronize(rw_cuda_stream stream);

/** Each copies after the stream's earlier work, and returns when the copy is done. */
RW_API RW_NODISCARD rw_status rw_cuda_to_host(rw_cuda_stream stream, const void *device, void *host,
                                              size_t bytes);
RW_API RW_NODISCARD rw_status rw_cuda_to_device(rw_cuda_stream stream, const void *host, void *device,
                                                size_t bytes);

/** An allocator of device memory, aligned to at most 256, for rw_scratch_options and the like. A release
 *  first waits for every stream of the context, so no queued work loses its memory; do not release while a
 *  graph is being captured. It needs no destruction, and lasts as long as the context. */
RW_API RW_NODISCARD rw_status rw_cuda_allocator(int device, rw_allocator *out);

#ifdef __cplusplus
}
#endif

/** ### Drivers and errors
 *
 *  The build embeds machine code for sm_75, sm_80, sm_90 and sm_100, which needs a GPU of the same
 *  generation and a driver for nvcc's major version: CUDA 13 is driver 580. It also embeds PTX 7.0 for
 *  compute_80 and compute_70, which needs sm_70 or later and driver 450 or later. The first that suits is
 *  loaded. The driver compiles PTX once, which takes some seconds, and keeps the result in its cache.
 *  RANKWISE_CUDA_DRIVER gives the driver's path, in place of `libcuda.so.1`.
 *
 *  - `RW_ERR_UNSUPPORTED`: no driver, the toolkit's stub, no GPU, a driver or a GPU that is too old, a
 *    build without kernels.
 *  - `RW_ERR_INVALID`: host memory, pinned or not; another device's memory; a misaligned pointer; a last
 *    byte outside device memory.
 *  - `RW_ERR_STATE`: a call in a child forked after CUDA started; a call that must wait, during a capture.
 *  - `RW_ERR_NOMEM`: device or pinned memory is exhausted.
 *
 *  The reverse of a host pointer cannot be caught: a CPU call that is given device memory faults. Before
 *  CUDA 12, a driver cannot tell a new context from a destroyed one at the same address, so keep contexts
 *  for the life of the process.
 *
 *  A warm set of scratch buffers makes no driver call. Warm it before capturing a graph, and retain the
 *  blocks that the graph uses. Digests across ranks copy to the host any tensor that a rank holds only
 *  part of.
 */

#endif
