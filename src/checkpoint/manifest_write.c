/* The manifest is printed as it goes, a line an item: a tree of JSON values would be many times its size. */
#include "checkpoint/manifest.h"

#include "base/memory.h"
#include "checkpoint/checksum.h"
#include "checkpoint/directory.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

/* A memory stream tells of a lack of memory only by what each call returns, and a text with a gap in it must
 * never be sealed. */
typedef struct printer {
    FILE *file;
    bool failed;
} printer;

#define put(out, ...) ((out)->failed |= fprintf((out)->file, __VA_ARGS__) < 0)

static void print_string(printer *out, const char *before, const char *text)
{
    put(out, "%s", before);
    json_t *string = json_string(text);
    out->failed |= !string || json_dumpf(string, out->file, JSON_ENCODE_ANY) != 0;
    json_decref(string);
}

static void print_ranges(printer *out, rw_dim_ranges dim)
{
    for (size_t i = 0; i < dim.count; i++)
        put(out, "%c%" PRId64 ",%" PRId64, i ? ',' : '[', dim.ranges[i].start, dim.ranges[i].stop);
    put(out, "]");
}

static void print_piece(printer *out, const rwi_layout *layout, const rwi_piece *piece)
{
    rw_dim_ranges dims[RW_MAX_DIMS];
    int ndim = rwi_region_dims(piece->region, dims);
    if (piece->region->flat) {
        put(out, "{\"flat\":");
        print_ranges(out, dims[0]);
    } else {
        put(out, "{\"ranges\":[");
        for (int d = 0; d < ndim; d++) {
            put(out, "%s", d ? "," : "");
            if (dims[d].ranges[0].start == 0 && dims[d].ranges[0].stop == layout->shape[d])
                put(out, "null");
            else
                print_ranges(out, dims[d]);
        }
        put(out, "]");
    }
    put(out, ",\"ranks\":");
    for (size_t i = 0; i < piece->rank_count; i++)
        put(out, "%c%d", i ? ',' : '[', piece->ranks[i]);
    put(out, "]}");
}

static void print_layouts(printer *out, const rwi_manifest *manifest)
{
    put(out, "\"layouts\": [");
    for (size_t i = 0; i < manifest->layout_count; i++) {
        const rwi_layout *layout = &manifest->layouts[i];
        put(out, "%s\n {\"shape\": %s, \"pieces\": [", i ? "," : "",
            rwi_describe_shape(layout->shape, layout->ndim).text);
        for (size_t j = 0; j < layout->piece_count; j++) {
            put(out, "%s", j ? ",\n  " : "\n  ");
            print_piece(out, layout, &layout->pieces[j]);
        }
        put(out, "]}");
    }
    put(out, "],\n");
}

static void print_counts(printer *out, const char *key, rwi_nonfinite counts)
{
    if (rwi_nonfinite_any(counts))
        put(out, ", \"%s\": [%" PRIu64 ", %" PRIu64 ", %" PRIu64 "]", key, counts.nan, counts.plus_inf,
            counts.minus_inf);
}

static void print_finiteness(printer *out, const rwi_listed_tensor *tensor)
{
    print_counts(out, "nonfinite", tensor->nonfinite);
    print_counts(out, "expected", tensor->expected);
    if (tensor->last_finite_step != RWI_NO_STEP)
        put(out, ", \"last_finite_step\": %" PRIu64, tensor->last_finite_step);
}

static void print_tensors(printer *out, const rwi_manifest *manifest)
{
    put(out, "\"tensors\": [");
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        const rwi_listed_tensor *tensor = &manifest->tensors[i];
        print_string(out, i ? ",\n {\"name\": " : "\n {\"name\": ", tensor->view.name);
        if (tensor->view.same_as)
            print_string(out, ", \"same_as\": ", tensor->view.same_as);
        else
            put(out, ", \"dtype\": \"%s\", \"layout\": %zu, \"turn\": %d, \"parts\": %d",
                rw_dtype_name(tensor->view.dtype), tensor->layout, tensor->turn, tensor->parts);
        if (manifest->has_counts)
            print_finiteness(out, tensor);
        put(out, "}");
    }
    put(out, "],\n");
}

static void print_frozen(printer *out, const rwi_manifest *manifest)
{
    if (!manifest->frozen)
        return;
    put(out, "\"frozen\": ");
    out->failed |= json_dumpf(manifest->frozen, out->file, JSON_INDENT(1)) != 0;
    put(out, ",\n");
}

static void print_files(printer *out, const rwi_manifest *manifest)
{
    put(out, "\"files\": [");
    for (size_t i = 0; i < manifest->file_count; i++) {
        const rwi_listed_file *file = &manifest->files[i];
        put(out,
            "%s\n {\"rank\": %d, \"name\": \"" RWI_RANK_FILE_NAME "\", \"bytes\": %" PRIu64
            ", \"header_checksum\": \"%016" PRIx64 "\"}",
            i ? "," : "", (int)file->rank, (int)file->rank, file->bytes, file->header_checksum);
    }
    put(out, "],\n");
}

static void print_body(printer *out, const rwi_manifest *manifest)
{
    const rw_checkpoint_info *info = &manifest->info;
    put(out, "{\"format\": %d,\n\"step\": %" PRIu64 ",\n\"samples\": %" PRIu64 ",\n\"seed\": \"%" PRIu64 "\"",
        RW_CHECKPOINT_FORMAT, info->step, info->samples, info->seed);
    print_string(out, ",\n\"schedule\": ", info->schedule);
    print_string(out, ",\n\"metadata\": ", info->metadata);
    put(out, ",\n\"world_size\": %d,\n\"block_bytes\": %zu,\n", manifest->world_size, manifest->block_bytes);
    put(out, "%s", manifest->has_counts ? "\"counts_nonfinite\": true,\n" : "");
    print_layouts(out, manifest);
    print_tensors(out, manifest);
    print_frozen(out, manifest);
    print_files(out, manifest);
}

rw_status rwi_manifest_format(const rwi_manifest *manifest, char **text, size_t *bytes)
{
    *text = NULL;
    *bytes = 0;
    printer out = {open_memstream(text, bytes), false};
    if (out.file) {
        print_body(&out, manifest);
        out.failed |= fflush(out.file) != 0;
        put(&out, RWI_SEAL_OPENING "%016" PRIx64 RWI_SEAL_CLOSING, rwi_checksum(*text, *bytes));
        fclose(out.file);
    }
    if (!out.failed && *text && *bytes <= RWI_MANIFEST_MAX_BYTES)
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
