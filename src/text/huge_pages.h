/* Memory for tables whose look-ups are scattered. On small pages, most of those would miss the TLB. */
#ifndef RWI_TEXT_HUGE_PAGES_H
#define RWI_TEXT_HUGE_PAGES_H

#include <rankwise/base.h>

/* All zeros is no memory. */
typedef struct rwi_huge_pages {
    char *data;
    void *mapping;
    size_t mapping_bytes;
} rwi_huge_pages;

/* The data is zeros. */
RW_NODISCARD rw_status rwi_huge_pages_map(rwi_huge_pages *pages, size_t bytes);
void rwi_huge_pages_unmap(rwi_huge_pages *pages);

#endif
