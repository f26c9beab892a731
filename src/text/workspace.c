#include "text/workspace.h"

#include "base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define BUCKET_BYTES (sizeof(rwi_short_bucket) << RWI_SHORT_BUCKET_BITS)
#define CACHE_BYTES (BUCKET_BYTES + sizeof(rwi_long_cache))
#define MAPPING_BYTES (CACHE_BYTES + HUGE_PAGE_BYTES)

static rw_status create(rwi_workspace **out)
{
    rwi_workspace *workspace = rwi_calloc(1, sizeof *workspace);
    if (!workspace)
        return RW_ERR_NOMEM;
    char *mapping = mmap(NULL, MAPPING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        free(workspace);
        return rwi_fail_errno(RW_ERR_NOMEM, "out of memory for a tokenizer's cache");
    }
    /* Look-ups are scattered: on small pages, most would miss the TLB. Refusal only costs speed. */
    char *aligned = mapping + (-(uintptr_t)mapping & (HUGE_PAGE_BYTES - 1));
    madvise(aligned, CACHE_BYTES, MADV_HUGEPAGE);
    *workspace = (rwi_workspace){.buckets = (rwi_short_bucket *)aligned,
                                 .long_cache = (rwi_long_cache *)(aligned + BUCKET_BYTES),
                                 .mapping = mapping};
    *out = workspace;
    return RW_OK;
}

static void destroy(rwi_workspace *workspace)
{
    if (!workspace)
        return;
    munmap(workspace->mapping, MAPPING_BYTES);
    rwi_regex_scratch_destroy(workspace->regex_scratch);
    free(workspace);
}

rw_status rwi_workspace_take(rwi_workspace_pool *pool, rwi_workspace **out)
{
    for (size_t i = 0; i < RWI_COUNT(pool->idle); i++) {
        *out = atomic_load(&pool->idle[i]) ? atomic_exchange(&pool->idle[i], NULL) : NULL;
        if (*out)
            return RW_OK;
    }
    return create(out);
}

void rwi_workspace_return(rwi_workspace_pool *pool, rwi_workspace *workspace)
{
    for (size_t i = 0; workspace && i < RWI_COUNT(pool->idle); i++) {
        rwi_workspace *vacant = NULL;
        if (atomic_compare_exchange_strong(&pool->idle[i], &vacant, workspace))
            return;
    }
    destroy(workspace);
}

void rwi_workspace_pool_clear(rwi_workspace_pool *pool)
{
    for (size_t i = 0; i < RWI_COUNT(pool->idle); i++)
        destroy(atomic_exchange(&pool->idle[i], NULL));
}
