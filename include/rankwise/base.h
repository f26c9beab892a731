/** @file
 *  What every other header builds on: statuses, the log sink, element types, kernels and allocators.
 *
 *  Unless a function says otherwise, its inputs are borrowed for the call, it is not collective, and it
 *  may be called from any thread as long as no other thread is changing the same handle. */
#ifndef RANKWISE_BASE_H
#define RANKWISE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RW_API __attribute__((visibility("default")))
#define RW_NODISCARD __attribute__((warn_unused_result))

/* What the RW_*_INIT macros are made of. Fields that they do not name start as zero. C++17 cannot name the
 * fields of an initialiser, so there it is a lambda. */
/* clang-format off */
#ifdef __cplusplus
#define RW_INIT_WITH(type, defaults) \
    [] { type rw_init{}; rw_init.struct_size = sizeof(type); defaults return rw_init; }()
#define RW_DEFAULT(field, value) rw_init.field = (value);
#else
#define RW_INIT_WITH(type, defaults) {.struct_size = sizeof(type) defaults} /* NOLINT(*-macro-parentheses) */
#define RW_DEFAULT(field, value) , .field = (value)
#endif
#define RW_INIT(type) RW_INIT_WITH(type, )
/* clang-format on */

#define RW_VERSION_STRING "0.2.0"

/** The version of the library that is loaded, which may be newer than RW_VERSION_STRING. */
RW_API const char *rw_version(void);

/** What a fallible function returns. rw_last_error() has the details. */
typedef enum rw_status {
    RW_OK = 0,
    RW_ERR_INVALID = 1,     /**< A bad argument, option or environment variable. */
    RW_ERR_NOMEM = 2,       /**< Memory is exhausted. */
    RW_ERR_OVERFLOW = 3,    /**< A size is too large to represent, or past a stated limit. */
    RW_ERR_STATE = 4,       /**< The call is out of order. */
    RW_ERR_NOT_FOUND = 5,   /**< A named file, tensor, stream or the like does not exist. */
    RW_ERR_IO = 6,          /**< A file cannot be read or written. */
    RW_ERR_FORMAT = 7,      /**< A file's content is damaged, or not what it should be. */
    RW_ERR_SYSTEM = 8,      /**< The operating system or a driver refused. */
    RW_ERR_UNSUPPORTED = 9, /**< This build or this machine cannot do it. */
    RW_ERR_COMM = 10,       /**< Communication failed, or another rank did. */
    RW_ERR_TIMEOUT = 11,    /**< A wait passed its deadline. */
    RW_ERR_MISMATCH = 12,   /**< Things that must agree do not: ranks, replicas, a resume and its run. */
} rw_status;

/** The message of this thread's latest failure, or "": one line, which has been through rw_printable().
 *  Valid until this thread's next failure. */
RW_API const char *rw_last_error(void);

/** Makes `message` this thread's latest failure and returns `status`. For callbacks that rankwise runs. */
RW_API rw_status rw_set_error(rw_status status, const char *message);

/** Writes `text` so that it is safe to show as part of one line. Control characters, the marks that reorder
 *  a line and bytes that are not UTF-8 are spelled out, as in \x1b, and a credential such as a URL's password
 *  becomes ***. Like snprintf(), it cuts at `capacity` and returns the whole length. */
RW_API size_t rw_printable(const char *text, char *out, size_t capacity);

/** Frees a string or an array that a function documents as the caller's. Accepts NULL. */
RW_API void rw_free(void *memory);

typedef enum rw_log_level {
    RW_LOG_OFF = 0,
    RW_LOG_WARNING = 1,
    RW_LOG_INFO = 2,
    RW_LOG_DEBUG = 3,
} rw_log_level;

/** Receives one printable line, with no final newline. May run on several threads at once. */
typedef void (*rw_log_sink)(void *context, rw_log_level level, const char *message);

/** Sends messages of `level` or more urgent to `sink`; NULL stands for standard error.
 *  The library is silent until this is called or RANKWISE_LOG is set (off, warning, info or debug);
 *  the variable overrides `level`. Call it while no other thread is inside the library. */
RW_API void rw_log_set_sink(rw_log_level level, rw_log_sink sink, void *context);

/** Element types. All are little-endian in memory and on disk. */
typedef enum rw_dtype {
    RW_FLOAT32 = 1,
    RW_FLOAT64 = 2,
    RW_FLOAT16 = 3,
    RW_BFLOAT16 = 4,
    RW_INT8 = 5,
    RW_INT16 = 6,
    RW_INT32 = 7,
    RW_INT64 = 8,
    RW_UINT8 = 9,
    RW_UINT16 = 10,
    RW_UINT32 = 11,
    RW_UINT64 = 12,
    RW_BOOL = 13, /**< One byte, 0 or 1. */
    RW_FLOAT8_E4M3 = 14,
    RW_FLOAT8_E5M2 = 15,
} rw_dtype;

/** Bytes in one element, or 0 if `dtype` is not a type. */
RW_API size_t rw_dtype_size(rw_dtype dtype);

/** PyTorch's name for the type, such as "bfloat16", or "unknown". */
RW_API const char *rw_dtype_name(rw_dtype dtype);

/** The inverse of rw_dtype_name(). */
RW_API RW_NODISCARD rw_status rw_dtype_parse(const char *name, rw_dtype *out);

/** Names the CPU kernels in use: "portable", "avx2", "avx512" or "neon". All give the same bits.
 *  They are the best that the CPU runs, unless RANKWISE_KERNEL or rw_kernel_select() names others.
 *  A bad RANKWISE_KERNEL fails this call, and every call that needs a kernel. */
RW_API RW_NODISCARD rw_status rw_kernel_current(const char **name);

/** Switches the whole process to the named kernels; NULL returns to the default.
 *  RW_ERR_UNSUPPORTED if this CPU cannot run them. */
RW_API RW_NODISCARD rw_status rw_kernel_select(const char *name);

/** How many threads this process can keep busy: its affinity mask, capped by its cgroup's CPU quota. */
RW_API int rw_cpu_count(void);

/** The tightest cgroup CPU quota over this process, in CPUs, or 0 if there is none. Read once. */
RW_API double rw_cpu_quota(void);

/** A caller's source of bulk memory. Wherever one is optional, NULL selects the C heap. */
typedef struct rw_allocator {
    void *context;
    /** Returns `bytes` (never 0) aligned to `alignment`, a power of two, or NULL. */
    void *(*allocate)(void *context, size_t bytes, size_t alignment);
    void (*release)(void *context, void *memory, size_t bytes);
} rw_allocator;

#ifdef __cplusplus
}
#endif

#endif
