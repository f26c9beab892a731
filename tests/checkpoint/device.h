/* A fake device. Its addresses are the complements of host ones, so using one directly is a crash. */
#ifndef CHECKPOINT_DEVICE_H
#define CHECKPOINT_DEVICE_H

#include "fixture.h"

typedef struct fake_device {
    size_t copies, bytes, longest;
    size_t failing_copy; /* From 1; 0 for none. */
    rw_status failure;
} fake_device;

/* From a host address to the device's, or back. */
static inline char *across(const void *address)
{
    return (char *)~(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline size_t bytes_of(const rw_tensor *tensor)
{
    return (size_t)rw_shard_local_count(tensor->shard) * rw_dtype_size(tensor->dtype);
}

static inline bool is_on_device(void *device, const rw_tensor *tensor)
{
    (void)device;
    return (intptr_t)tensor->data < 0;
}

static inline rw_status count_copy(fake_device *device, const rw_tensor *tensor, size_t offset, size_t bytes)
{
    rank_expect(bytes > 0 && offset + bytes <= bytes_of(tensor));
    device->bytes += bytes;
    device->longest = RWI_MAX(device->longest, bytes);
    return ++device->copies == device->failing_copy ? rw_set_error(device->failure, "it fell off the bus")
                                                    : RW_OK;
}

static inline rw_status copy_to_host(void *device, const rw_tensor *tensor, size_t offset, void *host,
                                     size_t bytes)
{
    RWI_TRY(count_copy(device, tensor, offset, bytes));
    memcpy(host, across(tensor->data) + offset, bytes);
    return RW_OK;
}

static inline rw_status copy_from_host(void *device, const rw_tensor *tensor, size_t offset, const void *host,
                                       size_t bytes)
{
    RWI_TRY(count_copy(device, tensor, offset, bytes));
    memcpy(across(tensor->data) + offset, host, bytes);
    return RW_OK;
}

static inline rw_staging staging_for(fake_device *device)
{
    return (rw_staging){sizeof(rw_staging), device, is_on_device,        copy_to_host,
                        copy_from_host,     NULL,   RW_STAGING_MIN_BYTES};
}

/* Reads all in one call, the even-numbered tensors to the device and the others to the host. */
static inline rw_status read_to_device_and_compare(rw_checkpoint *checkpoint, const rw_tensor *expected,
                                                   size_t count, fake_device *device)
{
    rw_tensor *actual = calloc(count, sizeof *actual);
    void **memories = (void **)calloc(count, sizeof *memories);
    if (!actual || !memories)
        abort();
    for (size_t i = 0; i < count; i++) {
        memories[i] = calloc(bytes_of(&expected[i]) + 1, 1);
        if (!memories[i])
            abort();
        actual[i] = expected[i];
        actual[i].data = i % 2 ? memories[i] : across(memories[i]);
    }
    rw_staging staging = staging_for(device);
    rw_status status = rw_checkpoint_read_staged(checkpoint, actual, count, &staging);
    for (size_t i = 0; i < count; i++) {
        if (status == RW_OK && memcmp(memories[i], expected[i].data, bytes_of(&expected[i])) != 0)
            status = rwi_fail(RW_ERR_STATE, "%s was read wrongly", expected[i].name);
        free(memories[i]);
    }
    free((void *)memories);
    free(actual);
    return status;
}

#endif
