#include "tokens/request.h"

#include "base/memory.h"
#include "base/parallel.h"
#include "tokens/sniff.h"
#include "tokens/stream.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Keeps a line's ids within the index's 32-bit lengths. */
#define LARGEST_LINE_LIMIT ((size_t)1 << 30)

static rw_status resolve_options(const rw_tokenize_options *given, rw_tokenize_options *options)
{
    RWI_TRY(rwi_copy_options(options, sizeof *options, given));
    if ((unsigned)options->input_format > RW_CORPUS_WHOLE ||
        (unsigned)options->output_format > RW_TOKENS_LLMC)
        return rwi_fail(RW_ERR_INVALID, "the input format %d or the output format %d is unknown",
                        (int)options->input_format, (int)options->output_format);
    if (options->threads < 0)
        return rwi_fail(RW_ERR_INVALID, "threads is %d; give a count, or 0 for every core", options->threads);
    if (options->max_line_bytes > LARGEST_LINE_LIMIT)
        return rwi_fail(RW_ERR_INVALID, "the line limit is %zu bytes; give at most %zu",
                        options->max_line_bytes, LARGEST_LINE_LIMIT);
    if (options->json_key && options->input_format == RW_CORPUS_AUTO)
        options->input_format = RW_CORPUS_JSONL;
    if (options->json_key && options->input_format != RW_CORPUS_JSONL)
        return rwi_fail(RW_ERR_INVALID, "the JSON key \"%s\" is given for input that is not JSON Lines",
                        options->json_key);
    if (!options->json_key)
        options->json_key = "text";
    if (options->max_line_bytes == 0)
        options->max_line_bytes = RW_TOKENIZE_DEFAULT_MAX_LINE_BYTES;
    options->threads = RWI_MIN(options->threads ? options->threads : rw_cpu_count(), RWI_MAX_THREADS);
    return RW_OK;
}

static rw_status add_source(void *context, const char *path)
{
    rwi_request *request = context;
    RWI_TRY(rwi_reserve(&request->sources, &request->capacity, request->count + 1, sizeof *request->sources));
    request->sources[request->count] = (rwi_source){.path = rwi_strdup(path)};
    return request->sources[request->count++].path ? RW_OK : RW_ERR_NOMEM;
}

/* A mistake in the last input should not surface after hours spent on the others. */
static rw_status survey(rwi_request *request)
{
    uint64_t total_bytes = 0;
    bool all_sizes_known = true;
    for (rwi_source *source = request->sources; source < request->sources + request->count; source++) {
        const char *path = source->path, *name = rwi_input_name(path);
        struct stat info;
        if (name != path ? fstat(STDIN_FILENO, &info) != 0
                         : stat(path, &info) != 0 || access(path, R_OK) != 0)
            return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open %s", name);
        if (rwi_has_parquet_name(path))
            return rwi_fail(RW_ERR_FORMAT, RWI_IS_PARQUET, path);
        source->is_regular = name == path && S_ISREG(info.st_mode);
        total_bytes += (uint64_t)info.st_size;
        all_sizes_known &= S_ISREG(info.st_mode);
    }
    request->totals.total_input_bytes = all_sizes_known ? total_bytes : 0;
    return RW_OK;
}

rw_status rwi_request_prepare(rwi_request *request, const char *const *inputs, size_t input_count,
                              const rw_tokenize_options *options, const rw_tokenize_report *report)
{
    *request = (rwi_request){.options = RW_TOKENIZE_OPTIONS_INIT, .totals = RW_TOKENIZE_REPORT_INIT};
    if (!inputs || input_count == 0)
        return rwi_fail(RW_ERR_INVALID, "there are no inputs to tokenize");
    if (report && report->struct_size < sizeof report->struct_size)
        return rwi_fail(RW_ERR_INVALID,
                        "the report has struct_size %zu; start it from RW_TOKENIZE_REPORT_INIT",
                        report->struct_size);
    RWI_TRY(resolve_options(options, &request->options));
    for (size_t i = 0; i < input_count; i++) {
        if (!inputs[i])
            return rwi_fail(RW_ERR_INVALID, "input %zu is NULL", i);
        RWI_TRY(rw_corpus_list(inputs[i], request->options.input_format, add_source, request));
    }
    return survey(request);
}

void rwi_request_clear(rwi_request *request)
{
    for (size_t i = 0; i < request->count; i++)
        free(request->sources[i].path);
    free(request->sources);
}

void rwi_give_report(rw_tokenize_report totals, rw_tokenize_report *report)
{
    if (!report)
        return;
    totals.struct_size = report->struct_size;
    memcpy(report, &totals, RWI_MIN(report->struct_size, sizeof *report));
}
