#include "checkpoint/staging.h"

#include "base/memory.h"
#include "checkpoint/manifest.h"

#include <stdlib.h>

#define DEFAULT_BYTES ((size_t)16 << 20)

/* NOLINTNEXTLINE(misc-redundant-expression) */
_Static_assert(RW_STAGING_MIN_BYTES >= RWI_BLOCK_BYTES, "a block is hashed in one piece");

rw_status rwi_stage_open(const rw_staging *given, bool saving, rwi_stage *out)
{
    *out = (rwi_stage){.given = RW_STAGING_INIT};
    if (!given)
        return RW_OK;
    rw_staging *staging = &out->given;
    RWI_TRY(rwi_copy_options(staging, sizeof *staging, given));
    if (saving ? !staging->to_host : !staging->from_host)
        return rwi_fail(RW_ERR_INVALID, "the staging has no %s function, which a %s needs",
                        saving ? "to_host" : "from_host", saving ? "save" : "read");
    size_t bytes = staging->buffer || staging->buffer_bytes ? staging->buffer_bytes : DEFAULT_BYTES;
    if (bytes < RW_STAGING_MIN_BYTES)
        return rwi_fail(RW_ERR_INVALID, "the staging buffer has %zu bytes; give it at least %zu", bytes,
                        RW_STAGING_MIN_BYTES);
    out->bytes = bytes / RWI_BLOCK_BYTES * RWI_BLOCK_BYTES;
    out->buffer = staging->buffer ? staging->buffer : rwi_calloc(out->bytes, 1);
    return out->buffer ? RW_OK : RW_ERR_NOMEM;
}

void rwi_stage_close(rwi_stage *stage)
{
    if (!stage->given.buffer)
        free(stage->buffer);
    *stage = (rwi_stage){0};
}

bool rwi_stage_holds(const rwi_stage *stage, const rw_tensor *tensor)
{
    return stage->buffer && (!stage->given.on_device || stage->given.on_device(stage->given.context, tensor));
}

static rw_status name_failure(rw_status status, const rw_tensor *tensor, const char *direction)
{
    if (status == RW_OK)
        return RW_OK;
    return rwi_fail(status, "cannot copy \"%s\" %s its device: %s", tensor->name, direction, rw_last_error());
}

rw_status rwi_stage_visit(const rwi_stage *stage, const rw_tensor *tensor, rw_range share,
                          rwi_bytes_visitor visit, void *context)
{
    const rw_staging *given = &stage->given;
    size_t size = rw_dtype_size(tensor->dtype), at = (size_t)share.start * size,
           end = (size_t)share.stop * size;
    if (!rwi_stage_holds(stage, tensor))
        return visit(context, (const char *)tensor->data + (stage->has_only_shares ? 0 : at), end - at);
    for (; at < end; at += stage->bytes) {
        size_t bytes = RWI_MIN(stage->bytes, end - at);
        RWI_TRY(
            name_failure(given->to_host(given->context, tensor, at, stage->buffer, bytes), tensor, "from"));
        RWI_TRY(visit(context, stage->buffer, bytes));
    }
    return RW_OK;
}

rw_status rwi_stage_deliver(const rwi_stage *stage, const rw_tensor *tensor, size_t offset, size_t bytes)
{
    const rw_staging *given = &stage->given;
    return name_failure(given->from_host(given->context, tensor, offset, stage->buffer, bytes), tensor, "to");
}
