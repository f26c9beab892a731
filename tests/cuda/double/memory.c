/* Device and pinned memory. */
#include "inside.h"

#include <sys/mman.h>

#define GUARD_BYTES 4096

typedef struct allocation {
    struct allocation *next;
    uint64_t address;
    size_t bytes;
    unsigned char *backing;
    rwi_cu_enum type;
    int device;
} allocation;

static allocation *allocations;

static allocation **find(uint64_t address)
{
    allocation **link = &allocations;
    while (*link && address - (*link)->address >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

static void add(uint64_t address, size_t bytes, void *backing, rwi_cu_enum type, int device)
{
    allocation *added = malloc(sizeof *added);
    *added = (allocation){allocations, address, bytes, backing, type, device};
    allocations = added;
}

static allocation take(uint64_t address, rwi_cu_enum type)
{
    allocation **link = find(address), *found = *link;
    if (!found || found->address != address || found->type != type)
        undefined("a free of what was not allocated");
    allocation taken = *found;
    *link = found->next;
    free(found);
    return taken;
}

void *backing_of(uint64_t address, size_t bytes)
{
    const allocation *found = *find(address);
    if (!found || found->type != RWI_CU_DEVICE_MEMORY || bytes > found->bytes - (address - found->address))
        return NULL;
    return found->backing + (address - found->address);
}

rwi_cu_enum cuMemAlloc_v2(rwi_cu_address *address, size_t bytes)
{
    CALL(true);
    if (bytes == 0 || !may_call_unsafely())
        return bytes ? EXTRA_CAPTURE_UNSUPPORTED : EXTRA_INVALID_VALUE;
    if (bytes > cuda_double.memory_bytes)
        return RWI_CU_OUT_OF_MEMORY;
    /* Never unmapped, so that no stale address becomes valid again. */
    *address = (uintptr_t)mmap(NULL, bytes + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    add(*address, bytes, memset(aligned_alloc(16, (bytes + 15) / 16 * 16), 0xCD, bytes), RWI_CU_DEVICE_MEMORY,
        current_context()->device);
    cuda_double.memory_bytes -= bytes;
    cuda_double.allocations++;
    cuda_double.live_allocations++;
    return RWI_CU_OK;
}

rwi_cu_enum cuMemFree_v2(rwi_cu_address address)
{
    CALL(true);
    allocation taken = take(address, RWI_CU_DEVICE_MEMORY);
    free(taken.backing);
    cuda_double.memory_bytes += taken.bytes;
    cuda_double.live_allocations--;
    return RWI_CU_OK;
}

rwi_cu_enum cuMemAllocHost_v2(void **memory, size_t bytes)
{
    CALL(true);
    if (bytes > cuda_double.memory_bytes)
        return RWI_CU_OUT_OF_MEMORY;
    *memory = malloc(bytes);
    add((uintptr_t)*memory, bytes, *memory, RWI_CU_HOST_MEMORY, current_context()->device);
    cuda_double.live_allocations++;
    return RWI_CU_OK;
}

rwi_cu_enum cuMemFreeHost(void *memory)
{
    CALL(true);
    free(take((uintptr_t)memory, RWI_CU_HOST_MEMORY).backing);
    cuda_double.live_allocations--;
    return RWI_CU_OK;
}

void double_adopt(void *memory, size_t bytes)
{
    add((uintptr_t)memory, bytes, memory, RWI_CU_DEVICE_MEMORY, 0);
    cuda_double.eager = true;
}

void double_disown(void *memory)
{
    take((uintptr_t)memory, RWI_CU_DEVICE_MEMORY);
}

rwi_cu_enum cuPointerGetAttributes(unsigned count, rwi_cu_enum *attributes, void **answers,
                                   rwi_cu_address address)
{
    CALL(true);
    const allocation *found = *find(address);
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == RWI_CU_POINTER_MEMORY_TYPE)
            *(unsigned *)answers[i] = found ? found->type : 0;
        else if (attributes[i] == RWI_CU_POINTER_IS_MANAGED)
            *(unsigned *)answers[i] = 0;
        else if (attributes[i] == RWI_CU_POINTER_DEVICE)
            *(int *)answers[i] = found ? found->device : -2;
        else
            return EXTRA_INVALID_VALUE;
    }
    return RWI_CU_OK;
}

static rwi_cu_enum transfer(rwi_cu_stream stream, operation work)
{
    CALL(true);
    return backing_of(work.address, work.bytes) ? enqueue(stream, work, NULL) : EXTRA_INVALID_VALUE;
}

rwi_cu_enum cuMemsetD8Async(rwi_cu_address address, unsigned char value, size_t bytes, rwi_cu_stream stream)
{
    return transfer(stream, (operation){.kind = FILL, .address = address, .bytes = bytes, .value = value});
}

rwi_cu_enum cuMemcpyDtoHAsync_v2(void *host, rwi_cu_address address, size_t bytes, rwi_cu_stream stream)
{
    return transfer(stream, (operation){.kind = TO_HOST, .address = address, .host = host, .bytes = bytes});
}

rwi_cu_enum cuMemcpyHtoDAsync_v2(rwi_cu_address address, const void *host, size_t bytes, rwi_cu_stream stream)
{
    return transfer(stream,
                    (operation){.kind = TO_DEVICE, .address = address, .host = (void *)host, .bytes = bytes});
}
