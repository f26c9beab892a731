/* A manifest is untrusted: every number is checked before anything is sized or indexed by it. */
#include "checkpoint/manifest.h"

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/checksum.h"
#include "checkpoint/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIN_BLOCK_BYTES 4096
#define MAX_BLOCK_BYTES (64 << 20)

#define malformed(...) rwi_fail(RW_ERR_FORMAT, __VA_ARGS__)

static rw_status to_integer(const json_t *value, const char *what, int64_t min, int64_t max, int64_t *out)
{
    *out = json_integer_value(value);
    if (!json_is_integer(value) || *out < min || *out > max)
        return malformed("\"%s\" needs a whole number from %" PRId64 " to %" PRId64, what, min, max);
    return RW_OK;
}

static rw_status get_integer(const json_t *object, const char *key, int64_t min, int64_t max, int64_t *out)
{
    return to_integer(json_object_get(object, key), key, min, max, out);
}

static rw_status get_string(const json_t *object, const char *key, const char **out)
{
    *out = json_string_value(json_object_get(object, key));
    return *out ? RW_OK : malformed("\"%s\" needs a string", key);
}

static rw_status get_array(const json_t *object, const char *key, const json_t **out)
{
    *out = json_object_get(object, key);
    return json_is_array(*out) ? RW_OK : malformed("\"%s\" needs an array", key);
}

static rw_status parse_info(const json_t *root, rwi_manifest *out)
{
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    int64_t step, samples, world_size, block_bytes;
    const char *seed;
    RWI_TRY(get_integer(root, "step", 0, INT64_MAX, &step));
    RWI_TRY(get_integer(root, "samples", 0, INT64_MAX, &samples));
    RWI_TRY(get_string(root, "seed", &seed));
    RWI_TRY(get_string(root, "schedule", &info.schedule));
    RWI_TRY(get_string(root, "metadata", &info.metadata));
    RWI_TRY(get_integer(root, "world_size", 1, INT_MAX, &world_size));
    RWI_TRY(get_integer(root, "block_bytes", MIN_BLOCK_BYTES, MAX_BLOCK_BYTES, &block_bytes));
    info.step = (uint64_t)step;
    info.samples = (uint64_t)samples;
    info.seed = strtoull(seed, NULL, 10);
    char canonical[24];
    snprintf(canonical, sizeof canonical, "%" PRIu64, info.seed);
    if (strcmp(seed, canonical) != 0)
        return malformed("the seed \"%.40s\" is not a 64-bit number", seed);
    out->world_size = (int)world_size;
    out->block_bytes = (size_t)block_bytes;
    out->has_counts = json_is_true(json_object_get(root, "counts_nonfinite"));
    return rwi_manifest_set_info(out, &info);
}

/* The ranges are the caller's to free, whatever the result. */
static rw_status parse_ranges(const json_t *bounds, int64_t size, rw_dim_ranges *out)
{
    size_t count = json_is_null(bounds) ? 1 : json_array_size(bounds) / 2;
    if (count == 0 || size == 0 || json_array_size(bounds) % 2 != 0)
        return malformed("a piece needs pairs of start and stop");
    rw_range *ranges = rwi_calloc(count, sizeof *ranges);
    if (!ranges)
        return RW_ERR_NOMEM;
    *out = (rw_dim_ranges){ranges, count};
    ranges[0].stop = size;
    for (size_t i = 0; i < json_array_size(bounds) / 2; i++) {
        RWI_TRY(to_integer(json_array_get(bounds, 2 * i), "start", 0, size - 1, &ranges[i].start));
        RWI_TRY(to_integer(json_array_get(bounds, 2 * i + 1), "stop", ranges[i].start + 1, size,
                           &ranges[i].stop));
    }
    return RW_OK;
}

static rw_status parse_region(const json_t *piece, const rwi_layout *layout, rwi_region **out)
{
    const json_t *flat = json_object_get(piece, "flat"), *ranges = json_object_get(piece, "ranges");
    if (flat ? ranges || json_array_size(flat) != 2
             : !json_is_array(ranges) || json_array_size(ranges) != (size_t)layout->ndim)
        return malformed("a piece needs one \"flat\" range, or \"ranges\" for each dimension");
    rw_dim_ranges dims[RW_MAX_DIMS] = {0};
    rw_status status = flat ? parse_ranges(flat, layout->elements, &dims[0]) : RW_OK;
    for (int d = 0; !flat && d < layout->ndim && status == RW_OK; d++)
        status = parse_ranges(json_array_get(ranges, (size_t)d), layout->shape[d], &dims[d]);
    if (status == RW_OK)
        status = rwi_region_create(layout->shape, layout->ndim, flat != NULL, dims, out);
    for (int d = 0; d < RW_MAX_DIMS; d++)
        free((void *)dims[d].ranges);
    return status;
}

static rw_status parse_piece(const json_t *piece, const rwi_layout *layout, int world_size, rwi_piece *out)
{
    const json_t *ranks;
    RWI_TRY(get_array(piece, "ranks", &ranks));
    out->rank_count = json_array_size(ranks);
    if (out->rank_count == 0)
        return malformed("a piece has no ranks");
    out->ranks = rwi_calloc(out->rank_count, sizeof *out->ranks);
    if (!out->ranks)
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < out->rank_count; i++) {
        int64_t rank;
        RWI_TRY(to_integer(json_array_get(ranks, i), "ranks", 0, world_size - 1, &rank));
        out->ranks[i] = (int)rank;
    }
    return parse_region(piece, layout, &out->region);
}

static rw_status parse_shape(const json_t *layout, rwi_layout *out)
{
    const json_t *shape;
    RWI_TRY(get_array(layout, "shape", &shape));
    if (json_array_size(shape) > RW_MAX_DIMS)
        return malformed("a shape has more than %d dimensions", RW_MAX_DIMS);
    out->ndim = (int)json_array_size(shape);
    out->elements = 1;
    for (int d = 0; d < out->ndim; d++) {
        RWI_TRY(to_integer(json_array_get(shape, (size_t)d), "shape", 0, INT64_MAX, &out->shape[d]));
        out->elements &= out->shape[d] != 0;
    }
    for (int d = 0; d < out->ndim; d++) {
        if (!rwi_mul_fits(out->elements, out->shape[d], &out->elements))
            return malformed("the shape %s overflows", rwi_describe_shape(out->shape, out->ndim).text);
    }
    return RW_OK;
}

static rw_status parse_layout(const json_t *layout, int world_size, rwi_layout *out)
{
    const json_t *pieces;
    RWI_TRY(parse_shape(layout, out));
    RWI_TRY(get_array(layout, "pieces", &pieces));
    out->pieces = rwi_calloc(json_array_size(pieces), sizeof *out->pieces);
    if (!out->pieces)
        return RW_ERR_NOMEM;
    out->piece_count = json_array_size(pieces);
    for (size_t i = 0; i < out->piece_count; i++)
        RWI_TRY(parse_piece(json_array_get(pieces, i), out, world_size, &out->pieces[i]));
    int64_t held;
    if (!rwi_layout_is_exact(out, &held))
        return malformed("the pieces of the shape %s do not cover it exactly once",
                         rwi_describe_shape(out->shape, out->ndim).text);
    return RW_OK;
}

static rw_status parse_layouts(const json_t *root, rwi_manifest *out)
{
    const json_t *layouts;
    RWI_TRY(get_array(root, "layouts", &layouts));
    out->layouts = rwi_calloc(json_array_size(layouts), sizeof *out->layouts);
    if (!out->layouts)
        return RW_ERR_NOMEM;
    out->layout_count = json_array_size(layouts);
    for (size_t i = 0; i < out->layout_count; i++)
        RWI_TRY(parse_layout(json_array_get(layouts, i), out->world_size, &out->layouts[i]));
    return RW_OK;
}

static rw_status parse_stored_tensor(const json_t *tensor, size_t number, rwi_manifest *out)
{
    const char *dtype_name;
    rw_dtype dtype;
    int64_t layout, turn, parts, bytes;
    RWI_TRY(get_string(tensor, "dtype", &dtype_name));
    if (rw_dtype_parse(dtype_name, &dtype) != RW_OK)
        return malformed("\"%.40s\" is not an element type", dtype_name);
    RWI_TRY(get_integer(tensor, "layout", 0, (int64_t)out->layout_count - 1, &layout));
    RWI_TRY(get_integer(tensor, "turn", 0, out->world_size - 1, &turn));
    const rwi_layout *cut = &out->layouts[layout];
    RWI_TRY(get_integer(tensor, "parts", 1, out->world_size, &parts));
    for (size_t i = 0; parts > 1 && i < cut->piece_count; i++) {
        if ((size_t)parts > cut->pieces[i].rank_count)
            return malformed("a piece has fewer ranks than its %" PRId64 " parts", parts);
    }
    if (!rwi_mul_fits(cut->elements, rw_dtype_size(dtype), &bytes))
        return malformed("the shape %s overflows", rwi_describe_shape(cut->shape, cut->ndim).text);
    rwi_manifest_set_stored(out, number, dtype, (size_t)layout);
    out->tensors[number].turn = (int)turn;
    out->tensors[number].parts = (int)parts;
    return RW_OK;
}

static rw_status parse_tensor(const json_t *tensor, size_t number, rwi_manifest *out)
{
    const char *name, *same_as;
    size_t named, stored;
    RWI_TRY(get_string(tensor, "name", &name));
    RWI_TRY(rwi_table_add(&out->names, name, strlen(name), &named));
    if (named != number)
        return malformed("the tensor \"%.200s\" is listed twice", name);
    if (!json_object_get(tensor, "same_as"))
        return parse_stored_tensor(tensor, number, out);
    RWI_TRY(get_string(tensor, "same_as", &same_as));
    if (!rwi_table_find(&out->names, same_as, strlen(same_as), &stored) || stored == number ||
        out->tensors[stored].stored != stored)
        return malformed("\"%.200s\" is not an earlier tensor with bytes of its own", same_as);
    rwi_manifest_set_shared(out, number, stored);
    return RW_OK;
}

static rw_status parse_counts(const json_t *tensor, const char *key, rwi_nonfinite *out)
{
    const json_t *counts = json_object_get(tensor, key);
    int64_t each[3] = {0};
    for (size_t i = 0; counts && i < RWI_COUNT(each); i++)
        RWI_TRY(to_integer(json_array_get(counts, i), key, 0, INT64_MAX, &each[i]));
    *out = (rwi_nonfinite){(uint64_t)each[0], (uint64_t)each[1], (uint64_t)each[2]};
    return RW_OK;
}

static rw_status parse_finiteness(const json_t *tensor, rwi_listed_tensor *out)
{
    int64_t step = -1;
    if (json_object_get(tensor, "last_finite_step"))
        RWI_TRY(get_integer(tensor, "last_finite_step", 0, INT64_MAX, &step));
    out->last_finite_step = step < 0 ? RWI_NO_STEP : (uint64_t)step;
    RWI_TRY(parse_counts(tensor, "nonfinite", &out->nonfinite));
    return parse_counts(tensor, "expected", &out->expected);
}

static rw_status parse_tensors(const json_t *root, rwi_manifest *out)
{
    const json_t *tensors;
    RWI_TRY(get_array(root, "tensors", &tensors));
    out->tensors = rwi_calloc(json_array_size(tensors), sizeof *out->tensors);
    if (!out->tensors)
        return RW_ERR_NOMEM;
    for (; out->tensor_count < json_array_size(tensors); out->tensor_count++) {
        const json_t *tensor = json_array_get(tensors, out->tensor_count);
        RWI_TRY(parse_tensor(tensor, out->tensor_count, out));
        RWI_TRY(parse_finiteness(tensor, &out->tensors[out->tensor_count]));
    }
    return RW_OK;
}

static rw_status parse_frozen(const json_t *root, rwi_manifest *out)
{
    out->frozen = json_incref(json_object_get(root, "frozen"));
    if (out->frozen && !json_is_object(out->frozen))
        return malformed("\"frozen\" is not an object");
    const char *name;
    const json_t *digest;
    json_object_foreach(out->frozen, name, digest)
    {
        if (json_string_length(digest) != RWI_CHECKSUM_DIGITS ||
            !rwi_checksum_parse(json_string_value(digest), &(uint64_t){0}))
            return malformed("the frozen tensor \"%.200s\" has no digest", name);
    }
    return RW_OK;
}

static rw_status parse_file(const json_t *file, int64_t lowest_rank, int world_size, rwi_listed_file *out)
{
    const char *name, *checksum;
    int64_t bytes;
    RWI_TRY(get_integer(file, "rank", lowest_rank, world_size - 1, &out->rank));
    RWI_TRY(get_string(file, "name", &name));
    RWI_TRY(get_integer(file, "bytes", 0, INT64_MAX, &bytes));
    RWI_TRY(get_string(file, "header_checksum", &checksum));
    out->bytes = (uint64_t)bytes;
    char expected[32];
    snprintf(expected, sizeof expected, RWI_RANK_FILE_NAME, (int)out->rank);
    if (strcmp(name, expected) != 0)
        return malformed("it names the file \"%.200s\" in place of %s; nothing outside a step's own files is "
                         "read",
                         name, expected);
    if (strlen(checksum) != RWI_CHECKSUM_DIGITS || !rwi_checksum_parse(checksum, &out->header_checksum))
        return malformed("\"%.40s\" is not a checksum", checksum);
    return RW_OK;
}

static rw_status parse_files(const json_t *root, rwi_manifest *out)
{
    const json_t *files;
    RWI_TRY(get_array(root, "files", &files));
    out->files = rwi_calloc(json_array_size(files), sizeof *out->files);
    if (!out->files)
        return RW_ERR_NOMEM;
    out->file_count = json_array_size(files);
    for (size_t i = 0; i < out->file_count; i++)
        RWI_TRY(parse_file(json_array_get(files, i), i ? out->files[i - 1].rank + 1 : 0, out->world_size,
                           &out->files[i]));
    return RW_OK;
}

static bool is_sealed(const char *text, size_t bytes)
{
    char seal[] = RWI_SEAL_OPENING "0123456789abcdef" RWI_SEAL_CLOSING;
    size_t seal_bytes = sizeof seal - 1;
    if (bytes < seal_bytes)
        return false;
    rwi_checksum_spell(rwi_checksum(text, bytes - seal_bytes), seal + strlen(RWI_SEAL_OPENING));
    return memcmp(text + bytes - seal_bytes, seal, seal_bytes) == 0;
}

/* A newer format may do without the checksum's line, but may not give it another meaning. */
static bool ends_in_a_seal(const char *text, size_t bytes)
{
    size_t opening = strlen(RWI_SEAL_OPENING), closing = strlen(RWI_SEAL_CLOSING);
    size_t seal_bytes = opening + RWI_CHECKSUM_DIGITS + closing;
    return bytes >= seal_bytes && memcmp(text + bytes - seal_bytes, RWI_SEAL_OPENING, opening) == 0 &&
           memcmp(text + bytes - closing, RWI_SEAL_CLOSING, closing) == 0;
}

/* The format comes first, since a newer one may change all the rest. */
static rw_status parse_root(const json_t *root, const char *path, rwi_manifest *out)
{
    int64_t format;
    RWI_TRY(get_integer(root, "format", 1, INT64_MAX, &format));
    if (format > RW_CHECKPOINT_FORMAT)
        return rwi_fail(RW_ERR_UNSUPPORTED,
                        "%s has checkpoint format %" PRId64 ", newer than the format %d that rankwise %s "
                        "reads; upgrade rankwise",
                        path, format, RW_CHECKPOINT_FORMAT, RW_VERSION_STRING);
    RWI_TRY(parse_info(root, out));
    RWI_TRY(parse_layouts(root, out));
    RWI_TRY(parse_tensors(root, out));
    RWI_TRY(parse_frozen(root, out));
    return parse_files(root, out);
}

rw_status rwi_manifest_parse(const char *step_dir, const char *text, size_t bytes, rwi_manifest *out)
{
    rwi_path path = rwi_path_join(step_dir, RWI_MANIFEST_NAME);
    json_error_t error = {0};
    json_t *root;
    bool sealed = is_sealed(text, bytes);
    errno = 0;
    /* One that is not sealed is parsed too, to say what is wrong with it. */
    if (sealed)
        RWI_TRY(rwi_parse_sound_json(text, bytes, path.text, &root));
    else if (!(root = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &error)) && errno == ENOMEM)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for %s", path.text);
    rw_status status = root ? parse_root(root, path.text, out)
                            : malformed("it is truncated or not JSON (line %d: %s)", error.line, error.text);
    json_decref(root);
    if (!sealed && (status == RW_OK || (status == RW_ERR_UNSUPPORTED && ends_in_a_seal(text, bytes))))
        status = malformed("it does not match its checksum, so it has changed since it was saved");
    return status == RW_ERR_FORMAT ? malformed("%s is damaged: %s", path.text, rw_last_error()) : status;
}

rw_status rwi_manifest_load(const char *step_dir, char **text, size_t *bytes)
{
    *text = NULL;
    rwi_path path = rwi_path_join(step_dir, RWI_MANIFEST_NAME);
    int fd;
    uint64_t size;
    rw_status status = rwi_open_regular(path.text, O_RDONLY, &fd, &size);
    if (status == RW_ERR_NOT_FOUND) {
        rwi_step_kind kind;
        RWI_TRY(rwi_classify_step(step_dir, &kind));
        if (kind == RWI_STEP_ORPHANED)
            return malformed("%s is missing, though no save or removal was under way there; copy it again",
                             path.text);
    }
    RWI_TRY(status);
    if (size > RWI_MANIFEST_MAX_BYTES) {
        status = malformed("%s is damaged: its %" PRIu64 " bytes are past the limit of %zu", path.text, size,
                           RWI_MANIFEST_MAX_BYTES);
    } else {
        *bytes = size;
        *text = rwi_calloc(size, 1);
        status = *text ? rwi_read_at(fd, path.text, *text, size, 0) : RW_ERR_NOMEM;
    }
    close(fd);
    return status;
}
