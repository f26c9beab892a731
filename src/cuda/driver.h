/* The CUDA driver, loaded and started on first use. */
#ifndef RWI_CUDA_DRIVER_H
#define RWI_CUDA_DRIVER_H

#include <rankwise/cuda.h>

#include "base/error.h"
#include "cuda/api.h"

#define RWI_CUDA_OLDEST_DRIVER 11000

typedef struct rwi_driver {
    rwi_cu_api api;
    int version, device_count;
} rwi_driver;

/* Valid once rwi_cuda_start() has succeeded. */
extern rwi_driver rwi_cuda;

/* A failure is not remembered, so the next call tries again. */
RW_NODISCARD rw_status rwi_cuda_start(void);

/* Turns the result of the driver's function `name` into a status and a message. */
RW_NODISCARD rw_status rwi_cuda_status(rwi_cu_enum result, const char *name);

#define RWI_CU(function, ...) rwi_cuda_status(rwi_cuda.api.function(__VA_ARGS__), #function)

/* Checks an ordinal, and gives the driver's handle for it. */
RW_NODISCARD rw_status rwi_cuda_device_handle(int device, int *handle);

RW_NODISCARD rw_status rwi_cuda_capability(int handle, int *capability);

#endif
