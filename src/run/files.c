#include "run/files.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/printable.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_BYTES 65536

rwi_run_path rwi_run_file(const char *run_dir, const char *name)
{
    rwi_run_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", run_dir, name);
    return path;
}

rw_status rwi_run_file_read(const char *run_dir, const char *name, json_t **object)
{
    *object = NULL;
    rwi_run_path path = rwi_run_file(run_dir, name);
    struct stat info;
    if (stat(path.text, &info) == 0 && !S_ISREG(info.st_mode))
        return rwi_fail(RW_ERR_IO, "%s is not a regular file; move it away", path.text);
    char *text;
    size_t bytes;
    RWI_TRY(rwi_read_file(path.text, MAX_FILE_BYTES, &text, &bytes));
    json_t *parsed = json_loadb(text, bytes, 0, NULL);
    free(text);
    if (!json_is_object(parsed)) {
        json_decref(parsed);
        return rwi_fail(RW_ERR_FORMAT, "%s is damaged; the run does not need it, so remove it", path.text);
    }
    *object = parsed;
    return RW_OK;
}

static rw_status replace_without_sync(const char *path, const char *text)
{
    char draft[sizeof(rwi_run_path) + sizeof ".tmp"];
    snprintf(draft, sizeof draft, "%s.tmp", path);
    int fd;
    RWI_TRY(rwi_create_draft(draft, &fd));
    rw_status status = rwi_write_all(fd, draft, text, strlen(text));
    if ((close(fd) != 0 || (status == RW_OK && rename(draft, path) != 0)) && status == RW_OK)
        status = rwi_fail_errno(RW_ERR_IO, "cannot replace %s", path);
    if (status != RW_OK)
        unlink(draft);
    return status;
}

rw_status rwi_run_file_write(const char *run_dir, const char *name, json_t *object, bool durably)
{
    rwi_run_path path = rwi_run_file(run_dir, name);
    char *text = json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(13));
    json_decref(object);
    if (!text)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for %s", path.text);
    rw_status status =
        durably ? rwi_publish_file(path.text, text, strlen(text)) : replace_without_sync(path.text, text);
    free(text);
    return status;
}

json_t *rwi_json_message(const char *text)
{
    if (rwi_is_utf8(text))
        return json_string(text);
    char plain[RWI_MESSAGE_BYTES];
    snprintf(plain, sizeof plain, "%s", text);
    for (char *at = plain; *at; at++) {
        if ((unsigned char)*at > 0x7F)
            *at = '?';
    }
    return json_string(plain);
}
