/* Values from a YAML or JSON document. */
#ifndef RWI_OPTIONS_DOCUMENT_H
#define RWI_OPTIONS_DOCUMENT_H

#include "options/table.h"

RW_NODISCARD rw_status rwi_draft_read_file(rwi_draft *draft, const char *path);

#endif
