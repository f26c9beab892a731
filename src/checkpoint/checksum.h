/* The format's one checksum, XXH3-64, and its spelling as 16 lower-case hexadecimal digits. */
#ifndef RWI_CHECKPOINT_CHECKSUM_H
#define RWI_CHECKPOINT_CHECKSUM_H

#include <rankwise/base.h>

#include <jansson.h>

#define RWI_CHECKSUM_DIGITS 16

uint64_t rwi_checksum(const void *data, size_t bytes);

/* Neither needs, nor adds, a NUL. */
void rwi_checksum_spell(uint64_t checksum, char *digits);
bool rwi_checksum_parse(const char *digits, uint64_t *checksum);

/* For text that has matched its checksum, so that no failure is the file's fault. It fails only with
 * RW_ERR_NOMEM, which never gets a step moved aside. json_decref() `*out`. */
RW_NODISCARD rw_status rwi_parse_sound_json(const char *text, size_t bytes, const char *path, json_t **out);

#endif
