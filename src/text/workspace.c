#include "text/workspace.h"

#include "base/memory.h"

#include <stdlib.h>

#define BUCKET_BYTES (sizeof(rwi_short_bucket) << RWI_SHORT_BUCKET_BITS)

static rw_status create(rwi_workspace **out)
{
    rwi_workspace *workspace = rwi_calloc(1, sizeof *workspace);
    if (!workspace || rwi_huge_pages_map(&workspace->pages, BUCKET_BYTES + sizeof(rwi_long_cache)) != RW_OK) {
        free(workspace);
        return RW_ERR_NOMEM;
    }
    workspace->buckets = (rwi_short_bucket *)workspace->pages.data;
    workspace->long_cache = (rwi_long_cache *)(workspace->pages.data + BUCKET_BYTES);
    *out = workspace;
    return RW_OK;
}

static void destroy(rwi_workspace *workspace)
{
    if (!workspace)
        return;
    rwi_huge_pages_unmap(&workspace->pages);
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
