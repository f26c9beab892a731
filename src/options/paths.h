/* Which values are paths. rw_path_expand() does the rest. */
#ifndef RWI_OPTIONS_PATHS_H
#define RWI_OPTIONS_PATHS_H

#include <rankwise/options.h>

/* Whether `text`, given to `row`, is a path: by the row's metavar or name, or else by how the text begins. */
bool rwi_option_takes_as_path(const rw_option *row, const char *text);

#endif
