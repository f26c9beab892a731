/* Values from a YAML or JSON document. One YAML parser reads both, so both get comments and line numbers. */
#ifndef RWI_RUN_OPTIONS_DOCUMENT_H
#define RWI_RUN_OPTIONS_DOCUMENT_H

#include "run/options/table.h"

RW_NODISCARD rw_status rwi_draft_read_file(rwi_draft *draft, const char *path);

/* Reads an earlier rw_options_to_json() into an empty draft, passing over unknown names. A null becomes a
 * value that has a source and no JSON, unlike a name that is absent. */
RW_NODISCARD rw_status rwi_draft_read_stored(rwi_draft *draft, const char *stored, const char *where);

/* If `text` is a JSON object, rewrites in place what YAML lacks: surrogate pairs and the comments of JSONC.
 * Lines keep their numbers. Returns the new length. */
size_t rwi_json_as_yaml(char *text, size_t bytes);

#endif
