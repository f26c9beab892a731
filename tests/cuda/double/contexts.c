/* Starting, devices, contexts and capture modes. */
#include "inside.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_DEVICES 4
#define MAX_DEPTH 8

struct double_state cuda_double = {
    .version = 13000, .capability = 90, .device_count = 2, .memory_bytes = 1 << 30};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
static rwi_cu_context primaries[MAX_DEVICES];
static unsigned long long last_id;
static rwi_cu_stream capturing;
static _Thread_local rwi_cu_context stack[MAX_DEPTH];
static _Thread_local int depth;
static _Thread_local rwi_cu_enum capture_mode = EXTRA_CAPTURE_GLOBAL;

void undefined(const char *what)
{
    fprintf(stderr, "the CUDA double met undefined behaviour: %s\n", what);
    abort();
}

rwi_cu_context current_context(void)
{
    return depth ? stack[depth - 1] : NULL;
}

rwi_cu_enum begin_call(bool needs_context)
{
    pthread_mutex_lock(&lock);
    if (!cuda_double.initialized || owner != getpid())
        return RWI_CU_NOT_INITIALIZED;
    if (cuda_double.fail_call && --cuda_double.fail_call == 0)
        return EXTRA_UNKNOWN;
    return needs_context && !depth ? EXTRA_INVALID_CONTEXT : RWI_CU_OK;
}

void end_call(const rwi_cu_enum *begun)
{
    (void)begun;
    pthread_mutex_unlock(&lock);
}

rwi_cu_enum cuInit(unsigned flags)
{
    if (flags || cuda_double.init_result)
        return flags ? EXTRA_INVALID_VALUE : cuda_double.init_result;
    if (cuda_double.initialized && owner != getpid())
        return RWI_CU_NOT_INITIALIZED;
    owner = getpid();
    cuda_double.initialized = true;
    return RWI_CU_OK;
}

rwi_cu_enum cuDriverGetVersion(int *version)
{
    *version = cuda_double.version;
    return RWI_CU_OK;
}

rwi_cu_enum cuGetErrorString(rwi_cu_enum error, const char **text)
{
    *text = error == EXTRA_UNKNOWN ? "a planted failure" : NULL;
    return *text ? RWI_CU_OK : EXTRA_INVALID_VALUE;
}

rwi_cu_enum cuDeviceGetCount(int *count)
{
    CALL(false);
    *count = cuda_double.device_count;
    return RWI_CU_OK;
}

static rwi_cu_enum check_device(int device)
{
    return device >= 0 && device < cuda_double.device_count ? RWI_CU_OK : EXTRA_INVALID_DEVICE;
}

rwi_cu_enum cuDeviceGet(int *device, int ordinal)
{
    CALL(false);
    *device = ordinal;
    return check_device(ordinal);
}

rwi_cu_enum cuDeviceGetName(char *name, int bytes, int device)
{
    CALL(false);
    snprintf(name, (size_t)bytes, "Simulated GPU %d", device);
    return check_device(device);
}

rwi_cu_enum cuDeviceGetAttribute(int *value, rwi_cu_enum attribute, int device)
{
    CALL(false);
    if (attribute != RWI_CU_CAPABILITY_MAJOR && attribute != RWI_CU_CAPABILITY_MINOR)
        return EXTRA_INVALID_VALUE;
    *value = attribute == RWI_CU_CAPABILITY_MAJOR ? cuda_double.capability / 10 : cuda_double.capability % 10;
    return check_device(device);
}

rwi_cu_context double_new_context(int device)
{
    rwi_cu_context context = calloc(1, sizeof *context);
    *context = (struct CUctx_st){device, ++last_id, {.context = context}};
    return context;
}

void double_renew_context(rwi_cu_context context)
{
    context->id = ++last_id;
}

rwi_cu_enum cuDevicePrimaryCtxRetain(rwi_cu_context *context, int device)
{
    CALL(false);
    if (check_device(device) != RWI_CU_OK)
        return EXTRA_INVALID_DEVICE;
    if (!primaries[device])
        primaries[device] = double_new_context(device);
    *context = primaries[device];
    return RWI_CU_OK;
}

rwi_cu_enum cuCtxGetCurrent(rwi_cu_context *context)
{
    CALL(false);
    *context = current_context();
    return RWI_CU_OK;
}

rwi_cu_enum cuCtxGetDevice(int *device)
{
    CALL(true);
    *device = current_context()->device;
    return RWI_CU_OK;
}

rwi_cu_enum cuCtxGetId(rwi_cu_context context, unsigned long long *id)
{
    CALL(!context);
    *id = (context ? context : current_context())->id;
    return RWI_CU_OK;
}

rwi_cu_enum cuCtxPushCurrent_v2(rwi_cu_context context)
{
    CALL(false);
    if (!context || depth == MAX_DEPTH)
        undefined("a push of no context, or too many pushes without a pop");
    stack[depth++] = context;
    return RWI_CU_OK;
}

/* This and a return to the old capture mode undo what has succeeded, so no failure is planted in them. */
rwi_cu_enum cuCtxPopCurrent_v2(rwi_cu_context *context)
{
    if (!depth)
        undefined("a pop without a push");
    *context = stack[--depth];
    return RWI_CU_OK;
}

rwi_cu_enum cuThreadExchangeStreamCaptureMode(rwi_cu_enum *mode)
{
    if (*mode == RWI_CU_CAPTURE_RELAXED) {
        CALL(false);
    }
    rwi_cu_enum previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return RWI_CU_OK;
}

void note_capture(rwi_cu_stream stream, bool active)
{
    capturing = active ? stream : NULL;
}

bool may_call_unsafely(void)
{
    if (!capturing || capture_mode == RWI_CU_CAPTURE_RELAXED)
        return true;
    capturing->spoiled = true;
    return false;
}
