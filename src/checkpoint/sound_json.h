/* Parsing JSON that has matched its checksum, so that no failure is the file's fault. */
#ifndef RWI_CHECKPOINT_SOUND_JSON_H
#define RWI_CHECKPOINT_SOUND_JSON_H

#include <rankwise/base.h>

#include <jansson.h>

/* Fails only with RW_ERR_NOMEM, which never gets a step moved aside. json_decref() `*out`. */
RW_NODISCARD rw_status rwi_parse_sound_json(const char *text, size_t bytes, const char *path, json_t **out);

#endif
