/* The part of the CUDA driver's interface that is used, declared here so that no build needs cuda.h.
 * tests/cuda/test_header.c checks every line against the real header. */
#ifndef RWI_CUDA_API_H
#define RWI_CUDA_API_H

#include <stddef.h>

typedef struct CUctx_st *rwi_cu_context;
typedef struct CUmod_st *rwi_cu_module;
typedef struct CUfunc_st *rwi_cu_function;
typedef struct CUstream_st *rwi_cu_stream;
typedef struct CUevent_st *rwi_cu_event;
typedef unsigned long long rwi_cu_address;
typedef unsigned rwi_cu_enum; /* Statuses too. */

/* X(our name, the header's, value) */
#define RWI_CU_CONSTANTS(X)                                                                                  \
    X(RWI_CU_OK, CUDA_SUCCESS, 0)                                                                            \
    X(RWI_CU_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                     \
    X(RWI_CU_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED, 3)                                                 \
    X(RWI_CU_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY, 34)                                                      \
    X(RWI_CU_NO_DEVICE, CUDA_ERROR_NO_DEVICE, 100)                                                           \
    X(RWI_CU_NO_BINARY, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                                   \
    X(RWI_CU_NO_JIT, CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221)                                                 \
    X(RWI_CU_PTX_TOO_NEW, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                           \
    X(RWI_CU_INVALID_HANDLE, CUDA_ERROR_INVALID_HANDLE, 400)                                                 \
    X(RWI_CU_NOT_READY, CUDA_ERROR_NOT_READY, 600)                                                           \
    X(RWI_CU_DRIVER_MISMATCH, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)                                        \
    X(RWI_CU_CAPTURE_IMPLICIT, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                      \
    X(RWI_CU_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                             \
    X(RWI_CU_CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                             \
    X(RWI_CU_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                       \
    X(RWI_CU_POINTER_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                         \
    X(RWI_CU_POINTER_DEVICE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                         \
    X(RWI_CU_HOST_MEMORY, CU_MEMORYTYPE_HOST, 1)                                                             \
    X(RWI_CU_DEVICE_MEMORY, CU_MEMORYTYPE_DEVICE, 2)                                                         \
    X(RWI_CU_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                             \
    X(RWI_CU_NOT_CAPTURING, CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                \
    X(RWI_CU_EVENT_DEFAULT, CU_EVENT_DEFAULT, 0)

#define RWI_CU_ENUMERATOR(name, theirs, value) name = (value),
enum {
    RWI_CU_CONSTANTS(RWI_CU_ENUMERATOR)
};

/* X(symbol, parameters...). CUDA 11.0 has all of these. */
#define RWI_CU_FUNCTIONS(X)                                                                                  \
    X(cuInit, unsigned)                                                                                      \
    X(cuDriverGetVersion, int *)                                                                             \
    X(cuGetErrorString, rwi_cu_enum, const char **)                                                          \
    X(cuDeviceGetCount, int *)                                                                               \
    X(cuDeviceGet, int *, int)                                                                               \
    X(cuDeviceGetName, char *, int, int)                                                                     \
    X(cuDeviceGetAttribute, int *, rwi_cu_enum, int)                                                         \
    X(cuDevicePrimaryCtxRetain, rwi_cu_context *, int)                                                       \
    X(cuCtxGetCurrent, rwi_cu_context *)                                                                     \
    X(cuCtxGetDevice, int *)                                                                                 \
    X(cuCtxPushCurrent_v2, rwi_cu_context)                                                                   \
    X(cuCtxPopCurrent_v2, rwi_cu_context *)                                                                  \
    X(cuCtxSynchronize, void)                                                                                \
    X(cuThreadExchangeStreamCaptureMode, rwi_cu_enum *)                                                      \
    X(cuStreamIsCapturing, rwi_cu_stream, rwi_cu_enum *)                                                     \
    X(cuStreamSynchronize, rwi_cu_stream)                                                                    \
    X(cuModuleLoadData, rwi_cu_module *, const void *)                                                       \
    X(cuModuleGetFunction, rwi_cu_function *, rwi_cu_module, const char *)                                   \
    X(cuLaunchKernel, rwi_cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      rwi_cu_stream, void **, void **)                                                                       \
    X(cuPointerGetAttributes, unsigned, rwi_cu_enum *, void **, rwi_cu_address)                              \
    X(cuMemAlloc_v2, rwi_cu_address *, size_t)                                                               \
    X(cuMemFree_v2, rwi_cu_address)                                                                          \
    X(cuMemAllocHost_v2, void **, size_t)                                                                    \
    X(cuMemFreeHost, void *)                                                                                 \
    X(cuMemsetD8Async, rwi_cu_address, unsigned char, size_t, rwi_cu_stream)                                 \
    X(cuMemcpyDtoHAsync_v2, void *, rwi_cu_address, size_t, rwi_cu_stream)                                   \
    X(cuMemcpyHtoDAsync_v2, rwi_cu_address, const void *, size_t, rwi_cu_stream)                             \
    X(cuEventCreate, rwi_cu_event *, unsigned)                                                               \
    X(cuEventDestroy_v2, rwi_cu_event)                                                                       \
    X(cuEventRecord, rwi_cu_event, rwi_cu_stream)                                                            \
    X(cuEventQuery, rwi_cu_event)                                                                            \
    X(cuEventSynchronize, rwi_cu_event)                                                                      \
    X(cuEventElapsedTime, float *, rwi_cu_event, rwi_cu_event)

/* From CUDA 12.0; NULL before it. */
#define RWI_CU_OPTIONAL_FUNCTIONS(X) X(cuCtxGetId, rwi_cu_context, unsigned long long *)

#define RWI_CU_MEMBER(symbol, ...) rwi_cu_enum (*(symbol))(__VA_ARGS__);
typedef struct rwi_cu_api {
    RWI_CU_FUNCTIONS(RWI_CU_MEMBER)
    RWI_CU_OPTIONAL_FUNCTIONS(RWI_CU_MEMBER)
} rwi_cu_api;

#endif
