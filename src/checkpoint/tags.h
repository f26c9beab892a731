/* Names for steps, each a small file in checkpoints/tags/.
 *
 * A save promises its tags before it commits: each file then names the new step, and the earlier one that
 * stands until that exists. So the commit itself moves them, and no crash parts a step from its tag. */
#ifndef RWI_CHECKPOINT_TAGS_H
#define RWI_CHECKPOINT_TAGS_H

#include <rankwise/checkpoint.h>

#include "checkpoint/directory.h"
#include "checkpoint/table.h"

RW_NODISCARD rw_status rwi_tag_check(const char *name);

/* If `path` is a tag's file, gives the run directory and the tag, which points into `path`; else NULL. */
const char *rwi_tag_at(const rwi_path *path, rwi_path *run_dir);

/* RW_ERR_NOT_FOUND if there is no such tag, and RW_ERR_FORMAT if its file is damaged. */
RW_NODISCARD rw_status rwi_tag_read(const char *run_dir, const char *name, uint64_t *step);

/* Only the holder of the lease may call the rest. `names` may be NULL, for none. */

/* Has each of `names` move to `step` at the moment when that is committed, or now if it is. */
RW_NODISCARD rw_status rwi_tags_promise(const char *run_dir, const rwi_table *names, uint64_t step);

/* Makes kept promises plain and takes back the others, along with any tag of a step that is past `newest`. */
RW_NODISCARD rw_status rwi_tags_settle(const char *run_dir, uint64_t newest);

#endif
