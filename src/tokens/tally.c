#include "tokens/tally.h"

#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* 32 MiB of text. */
#define MAX_DOUBTED_CHUNKS 64

static rw_status report_bad_lines(rwi_tally *tally, const rwi_chunk *chunk)
{
    uint64_t *skipped = &tally->totals.skipped_lines;
    bool may_be_text = chunk->format == RW_CORPUS_JSONL && tally->options->input_format == RW_CORPUS_AUTO &&
                       tally->lines_before + chunk->line_count == 0 &&
                       strstr(chunk->bad_lines[0].reason, "bad JSON");
    for (uint64_t i = 0; i < chunk->bad_line_count && *skipped + i < RWI_LOGGED_BAD_LINES; i++) {
        const rwi_bad_line *bad = &chunk->bad_lines[i];
        rwi_record("%s, line %" PRIu64 ": %s", chunk->input_name, tally->lines_before + bad->index + 1,
                   bad->reason);
        if (!tally->options->skip_bad_lines)
            return rwi_fail(bad->status, "%s (--skip-bad-lines skips such lines%s)", rw_last_error(),
                            may_be_text ? ", and --input-format lines reads plain text" : "");
        rwi_log(RW_LOG_WARNING, "skipped %s", rw_last_error());
    }
    *skipped += chunk->bad_line_count;
    return RW_OK;
}

rw_status rwi_tally_check(rwi_tally *tally, const rwi_chunk *chunk)
{
    if (tally->doubted_chunks == 0) {
        rw_status status = report_bad_lines(tally, chunk);
        if (status != RW_ERR_FORMAT || !chunk->compression)
            return status;
        snprintf(tally->held_failure, sizeof tally->held_failure, "%s", rw_last_error());
    }
    if (chunk->ends_input)
        return rwi_fail(RW_ERR_FORMAT, "%s", tally->held_failure);
    if (++tally->doubted_chunks < MAX_DOUBTED_CHUNKS)
        return RW_OK;
    return rwi_fail(RW_ERR_FORMAT, "%s; %s -t tells whether the file is damaged", tally->held_failure,
                    chunk->compression);
}

void rwi_tally_advance(rwi_tally *tally, const rwi_chunk *chunk)
{
    tally->lines_before = chunk->ends_input ? 0 : tally->lines_before + chunk->line_count;
    tally->totals.input_bytes += chunk->input_bytes;
    tally->totals.jsonl_inputs += chunk->ends_input && chunk->format == RW_CORPUS_JSONL;
    tally->totals.text_inputs += chunk->ends_input && chunk->format != RW_CORPUS_JSONL;
}

rw_status rwi_tally_fail_near(const rwi_tally *tally, const rwi_chunk *chunk, rw_status status)
{
    return rwi_fail(status, "%s, at or before line %" PRIu64 ": %s", chunk->input_name,
                    tally->lines_before + chunk->line_count, rw_last_error());
}
