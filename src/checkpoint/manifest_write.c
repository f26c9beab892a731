/* The manifest is printed as it goes, a line an item: a tree of JSON values would be many times its size. */
#include "checkpoint/manifest.h"

#include "base/memory.h"
#include "base/text_stream.h"
#include "checkpoint/checksum.h"
#include "checkpoint/directory.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static bool print_string(FILE *out, const char *before, const char *text)
{
    fputs(before, out);
    json_t *string = json_string(text);
    bool printed = string && json_dumpf(string, out, JSON_ENCODE_ANY) == 0;
    json_decref(string);
    return printed;
}

static void print_ranges(FILE *out, rw_dim_ranges dim)
{
    for (size_t i = 0; i < dim.count; i++)
        fprintf(out, "%c%" PRId64 ",%" PRId64, i ? ',' : '[', dim.ranges[i].start, dim.ranges[i].stop);
    fputc(']', out);
}

static void print_piece(FILE *out, const rwi_layout *layout, const rwi_piece *piece)
{
    rw_dim_ranges dims[RW_MAX_DIMS];
    int ndim = rwi_region_dims(piece->region, dims);
    if (piece->region->flat) {
        fputs("{\"flat\":", out);
        print_ranges(out, dims[0]);
    } else {
        fputs("{\"ranges\":[", out);
        for (int d = 0; d < ndim; d++) {
            fputs(d ? "," : "", out);
            if (dims[d].ranges[0].start == 0 && dims[d].ranges[0].stop == layout->shape[d])
                fputs("null", out);
            else
                print_ranges(out, dims[d]);
        }
        fputc(']', out);
    }
    fputs(",\"ranks\":", out);
    for (size_t i = 0; i < piece->rank_count; i++)
        fprintf(out, "%c%d", i ? ',' : '[', piece->ranks[i]);
    fputs("]}", out);
}

static void print_layouts(FILE *out, const rwi_manifest *manifest)
{
    fputs("\"layouts\": [", out);
    for (size_t i = 0; i < manifest->layout_count; i++) {
        const rwi_layout *layout = &manifest->layouts[i];
        fprintf(out, "%s\n {\"shape\": %s, \"pieces\": [", i ? "," : "",
                rwi_describe_shape(layout->shape, layout->ndim).text);
        for (size_t j = 0; j < layout->piece_count; j++) {
            fputs(j ? ",\n  " : "\n  ", out);
            print_piece(out, layout, &layout->pieces[j]);
        }
        fputs("]}", out);
    }
    fputs("],\n", out);
}

static bool print_tensors(FILE *out, const rwi_manifest *manifest)
{
    bool printed = true;
    fputs("\"tensors\": [", out);
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        const rwi_listed_tensor *tensor = &manifest->tensors[i];
        printed &= print_string(out, i ? ",\n {\"name\": " : "\n {\"name\": ", tensor->view.name);
        if (tensor->view.same_as)
            printed &= print_string(out, ", \"same_as\": ", tensor->view.same_as);
        else
            fprintf(out, ", \"dtype\": \"%s\", \"layout\": %zu, \"turn\": %d, \"parts\": %d",
                    rw_dtype_name(tensor->view.dtype), tensor->layout, tensor->turn, tensor->parts);
        fputc('}', out);
    }
    fputs("],\n", out);
    return printed;
}

static void print_files(FILE *out, const rwi_manifest *manifest)
{
    fputs("\"files\": [", out);
    for (size_t i = 0; i < manifest->file_count; i++) {
        const rwi_listed_file *file = &manifest->files[i];
        fprintf(out,
                "%s\n {\"rank\": %d, \"name\": \"" RWI_RANK_FILE_NAME "\", \"bytes\": %" PRIu64
                ", \"header_checksum\": \"%016" PRIx64 "\"}",
                i ? "," : "", (int)file->rank, (int)file->rank, file->bytes, file->header_checksum);
    }
    fputs("],\n", out);
}

static bool print_body(FILE *out, const rwi_manifest *manifest)
{
    const rw_checkpoint_info *info = &manifest->info;
    fprintf(out,
            "{\"format\": %d,\n\"step\": %" PRIu64 ",\n\"samples\": %" PRIu64 ",\n\"seed\": \"%" PRIu64 "\"",
            RW_CHECKPOINT_FORMAT, info->step, info->samples, info->seed);
    bool printed = print_string(out, ",\n\"schedule\": ", info->schedule);
    printed &= print_string(out, ",\n\"metadata\": ", info->metadata);
    fprintf(out, ",\n\"world_size\": %d,\n\"block_bytes\": %zu,\n", manifest->world_size,
            manifest->block_bytes);
    print_layouts(out, manifest);
    printed &= print_tensors(out, manifest);
    print_files(out, manifest);
    return printed && fflush(out) == 0;
}

rw_status rwi_manifest_format(const rwi_manifest *manifest, char **text, size_t *bytes)
{
    *text = NULL;
    *bytes = 0;
    FILE *out = rwi_text_stream_open(text, bytes);
    bool printed = out && print_body(out, manifest);
    if (printed)
        fprintf(out, RWI_SEAL_OPENING "%016" PRIx64 RWI_SEAL_CLOSING, rwi_checksum(*text, *bytes));
    printed = printed && !ferror(out);
    if (out && fclose(out) != 0)
        printed = false;
    if (printed && *text && *bytes <= RWI_MANIFEST_MAX_BYTES)
        return RW_OK;
    free(*text);
    *text = NULL;
    if (*bytes > RWI_MANIFEST_MAX_BYTES)
        return rwi_fail(RW_ERR_OVERFLOW,
                        "the manifest would take %zu bytes, past the limit of %zu; save large metadata as "
                        "tensors",
                        *bytes, RWI_MANIFEST_MAX_BYTES);
    return rwi_fail(RW_ERR_NOMEM, "out of memory for the manifest");
}
