#include "cuda/driver.h"

#include "base/memory.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

rwi_driver rwi_cuda;

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool started;
static atomic_int owner; /* The process that is starting CUDA or has, or 0. */

const char *rw_cuda_kernels(void)
{
#ifdef RWI_CUDA_KERNELS
    return RWI_CUDA_KERNELS;
#else
    return NULL;
#endif
}

static rw_status refuse_forked_child(void)
{
    return rwi_fail(RW_ERR_STATE,
                    "CUDA cannot be used in a process that was forked after its parent started "
                    "CUDA; fork before the first GPU call, or start workers with spawn or exec");
}

rw_status rwi_cuda_status(rwi_cu_enum result, const char *name)
{
    const char *text = NULL;
    switch (result) {
    case RWI_CU_OK:
        return RW_OK;
    case RWI_CU_NOT_INITIALIZED:
        return refuse_forked_child();
    case RWI_CU_OUT_OF_MEMORY:
        return rwi_fail(RW_ERR_NOMEM, "the GPU's driver is out of memory in %s; free some, or ask for less",
                        name);
    case RWI_CU_STUB_LIBRARY:
        return rwi_fail(RW_ERR_UNSUPPORTED, "the CUDA driver that was found is the toolkit's stub; take its "
                                            "\"stubs\" folder off LD_LIBRARY_PATH");
    case RWI_CU_NO_DEVICE:
        return rwi_fail(RW_ERR_UNSUPPORTED, "the CUDA driver sees no GPU; check CUDA_VISIBLE_DEVICES, and "
                                            "that the job or the container was given one");
    case RWI_CU_DRIVER_MISMATCH:
        return rwi_fail(RW_ERR_UNSUPPORTED, "the CUDA driver's library and kernel module have different "
                                            "versions; reload the module or restart the machine");
    case RWI_CU_INVALID_HANDLE:
        return rwi_fail(RW_ERR_INVALID,
                        "%s refused a handle; give a live stream that belongs to the device's context", name);
    default:
        if (rwi_cuda.api.cuGetErrorString(result, &text) != RWI_CU_OK || !text)
            text = "unknown error";
        return rwi_fail(RW_ERR_SYSTEM, "%s failed with CUDA error %u: %s", name, result, text);
    }
}

/* Returns the first required symbol that is missing, or NULL. */
static const char *find_functions(void *library)
{
#define REQUIRED(symbol, ...) {#symbol, &rwi_cuda.api.symbol, true},
#define OPTIONAL(symbol, ...) {#symbol, &rwi_cuda.api.symbol, false},
    const struct {
        const char *name;
        void *slot;
        bool required;
    } symbols[] = {RWI_CU_FUNCTIONS(REQUIRED) RWI_CU_OPTIONAL_FUNCTIONS(OPTIONAL)};
    for (size_t i = 0; i < RWI_COUNT(symbols); i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && symbols[i].required)
            return symbols[i].name;
        memcpy(symbols[i].slot, &address, sizeof address);
    }
    return NULL;
}

static rw_status load(void)
{
    const char *path = secure_getenv("RANKWISE_CUDA_DRIVER");
    if (!path || !*path)
        path = "libcuda.so.1";
    /* Never closed: the driver starts threads of its own. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return rwi_fail(RW_ERR_UNSUPPORTED,
                        "no CUDA driver can be loaded (%s); install NVIDIA's, or give its path in "
                        "RANKWISE_CUDA_DRIVER",
                        dlerror());
    const char *missing = find_functions(library);
    if (missing)
        return rwi_fail(RW_ERR_UNSUPPORTED, "%s has no %s; install a driver for CUDA 11.0 or later", path,
                        missing);
    RWI_TRY(RWI_CU(cuDriverGetVersion, &rwi_cuda.version));
    if (rwi_cuda.version < RWI_CUDA_OLDEST_DRIVER)
        return rwi_fail(RW_ERR_UNSUPPORTED,
                        "the driver runs CUDA %d.%d, which is too old for the kernels; install one for CUDA "
                        "11.0 or later",
                        rwi_cuda.version / 1000, rwi_cuda.version % 1000 / 10);
    RWI_TRY(RWI_CU(cuInit, 0));
    RWI_TRY(RWI_CU(cuDeviceGetCount, &rwi_cuda.device_count));
    return rwi_cuda_status(rwi_cuda.device_count > 0 ? RWI_CU_OK : RWI_CU_NO_DEVICE, "cuDeviceGetCount");
}

rw_status rwi_cuda_start(void)
{
    /* Before any lock, since one that another thread held at a fork is never released in the child. */
    int self = getpid(), claimed = 0;
    if (!atomic_compare_exchange_strong(&owner, &claimed, self) && claimed != self)
        return refuse_forked_child();
    if (atomic_load(&started))
        return RW_OK;
    pthread_mutex_lock(&starting);
    rw_status status = atomic_load(&started) ? RW_OK : load();
    atomic_store(&started, status == RW_OK);
    atomic_store(&owner, status == RW_OK ? self : 0);
    pthread_mutex_unlock(&starting);
    return status;
}

rw_status rw_cuda_device_count(int *count)
{
    RWI_REQUIRE(count);
    *count = 0;
    RWI_TRY(rwi_cuda_start());
    *count = rwi_cuda.device_count;
    return RW_OK;
}

rw_status rwi_cuda_device_handle(int device, int *handle)
{
    if (device == RW_CUDA_CURRENT_DEVICE) {
        rwi_cu_context current;
        RWI_TRY(RWI_CU(cuCtxGetCurrent, &current));
        if (!current)
            return rwi_fail(RW_ERR_STATE,
                            "this thread has no current CUDA context; make one current, or name a device");
        return RWI_CU(cuCtxGetDevice, handle);
    }
    if (device < 0 || device >= rwi_cuda.device_count)
        return rwi_fail(RW_ERR_INVALID, "there is no CUDA device %d; give 0 to %d", device,
                        rwi_cuda.device_count - 1);
    return RWI_CU(cuDeviceGet, handle, device);
}

rw_status rwi_cuda_capability(int handle, int *capability)
{
    int major, minor;
    RWI_TRY(RWI_CU(cuDeviceGetAttribute, &major, RWI_CU_CAPABILITY_MAJOR, handle));
    RWI_TRY(RWI_CU(cuDeviceGetAttribute, &minor, RWI_CU_CAPABILITY_MINOR, handle));
    *capability = 10 * major + minor;
    return RW_OK;
}

rw_status rw_cuda_describe(int device, rw_cuda_device *out)
{
    RWI_REQUIRE(out);
    RWI_TRY(rwi_cuda_start());
    *out = (rw_cuda_device){.driver_version = rwi_cuda.version};
    int handle;
    RWI_TRY(rwi_cuda_device_handle(device, &handle));
    RWI_TRY(RWI_CU(cuDeviceGetName, out->name, (int)sizeof out->name - 1, handle));
    return rwi_cuda_capability(handle, &out->capability);
}
