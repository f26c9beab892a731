#include "checkpoint/sound_json.h"

#include "base/error.h"
#include "base/json.h"

rw_status rwi_parse_sound_json(const char *text, size_t bytes, const char *path, json_t **out)
{
    json_error_t error = {0};
    if (rwi_json_parse(text, bytes, JSON_REJECT_DUPLICATES, &error, out) == RW_OK)
        return RW_OK;
    return rwi_fail(RW_ERR_NOMEM,
                    "%s matches its checksum but cannot be parsed, most likely for lack of memory%s%s", path,
                    error.text[0] ? ": " : "", error.text);
}
