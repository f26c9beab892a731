#include "text/huge_pages.h"

#include "base/error.h"

#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

rw_status rwi_huge_pages_map(rwi_huge_pages *pages, size_t bytes)
{
    size_t whole_bytes = (bytes + HUGE_PAGE_BYTES - 1) & ~(HUGE_PAGE_BYTES - 1);
    size_t mapping_bytes = whole_bytes + HUGE_PAGE_BYTES;
    char *mapping = mmap(NULL, mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return rwi_fail_errno(RW_ERR_NOMEM, "out of memory for a tokenizer's tables");
    *pages =
        (rwi_huge_pages){mapping + (-(uintptr_t)mapping & (HUGE_PAGE_BYTES - 1)), mapping, mapping_bytes};
    if (bytes >= HUGE_PAGE_BYTES / 4)
        madvise(pages->data, whole_bytes, MADV_HUGEPAGE); /* Refusal only costs speed. */
    return RW_OK;
}

void rwi_huge_pages_unmap(rwi_huge_pages *pages)
{
    if (pages->mapping)
        munmap(pages->mapping, pages->mapping_bytes);
}
