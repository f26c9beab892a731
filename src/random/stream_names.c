/* The names and keys of the streams that come from a mesh. Both are part of stream format 1. */
#include "base/memory.h"
#include "random/shard_key.h"
#include "random/streams.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The name includes the label. */
static rw_key key_of_name(uint64_t seed, const char *name)
{
    return rw_key_fold_name(rw_key_fold_name(rw_key_from_seed(seed), "rankwise.streams"), name);
}

static rw_status layout_coordinates(const rw_mesh *mesh, int rank, const rw_stream_layout *layout, int **out)
{
    RWI_TRY(rwi_check_layout_form(layout));
    if (layout->placements)
        return rwi_sharded_coordinates(mesh, rank, layout->placements, layout->placement_count, out);
    rw_placement *placements = rwi_calloc((size_t)rw_mesh_axis_count(mesh), sizeof *placements);
    if (!placements)
        return RW_ERR_NOMEM;
    rw_status status = rw_placements_from_dims_mapping(mesh, layout->dims_mapping, layout->ndim, placements);
    if (status == RW_OK)
        status = rwi_sharded_coordinates(mesh, rank, placements, rw_mesh_axis_count(mesh), out);
    free(placements);
    return status;
}

/* Meshes of one shape over other processes, such as pipeline stages, get other streams. */
static void write_ranks(FILE *text, const rw_mesh *mesh)
{
    int size = rw_mesh_size(mesh), first = rw_mesh_rank_at(mesh, 0), consecutive = 1;
    while (consecutive < size && rw_mesh_rank_at(mesh, consecutive) - consecutive == first)
        consecutive++;
    if (consecutive == size) {
        fprintf(text, "@%d", first);
        return;
    }
    rw_key digest = rw_key_from_seed(0);
    for (int index = 0; index < size; index++)
        digest = rw_key_fold(digest, (uint64_t)rw_mesh_rank_at(mesh, index));
    fprintf(text, "#%016" PRIx64, rw_key_to_seed(digest));
}

/* Such as "eval:(dp=all/2,tp=3/4)@0". NULL if memory is exhausted. */
static char *format_name(const char *label, const rw_mesh *mesh, const int *coordinates)
{
    char *name = NULL;
    size_t bytes;
    FILE *text = open_memstream(&name, &bytes);
    if (!text)
        return NULL;
    fprintf(text, "%s%s(", label, *label ? ":" : "");
    const rw_mesh_axis *axes = rw_mesh_axes(mesh);
    for (int axis = 0; axis < rw_mesh_axis_count(mesh); axis++) {
        fprintf(text, "%s%s=", axis ? "," : "", axes[axis].name);
        if (coordinates[axis] < 0)
            fprintf(text, "all/%d", axes[axis].size);
        else
            fprintf(text, "%d/%d", coordinates[axis], axes[axis].size);
    }
    fputc(')', text);
    write_ranks(text, mesh);
    fclose(text);
    return name;
}

rw_status rw_streams_name(rw_streams *streams, const rw_mesh *mesh, int rank, const rw_stream_layout *layout,
                          const char **name)
{
    RWI_REQUIRE(streams);
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(name);
    int *coordinates;
    RWI_TRY(layout_coordinates(mesh, rank, layout, &coordinates));
    char *text = format_name(streams->label, mesh, coordinates);
    free(coordinates);
    if (!text)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a stream's name");
    rwi_stream *stream;
    rw_status status =
        rwi_streams_insert(streams, text, streams->label, key_of_name(streams->seed, text), &stream);
    free(text);
    if (status == RW_OK)
        *name = stream->name;
    return status;
}

static bool has_label(const rwi_stream *stream, const char *label)
{
    return stream->label && strcmp(stream->label, label) == 0;
}

rw_status rw_streams_seed(rw_streams *streams, uint64_t seed, const char *label)
{
    RWI_REQUIRE(streams);
    RWI_TRY(rwi_streams_require_no_scope(streams, "seed the streams"));
    label = label ? label : "";
    for (size_t i = 0; i < streams->count; i++) {
        const rwi_stream *stream = &streams->list[i];
        if (has_label(stream, label))
            RWI_TRY(rwi_streams_check_conflict(streams, stream->name, key_of_name(seed, stream->name)));
    }
    char *copy = rwi_strdup(label);
    if (!copy)
        return RW_ERR_NOMEM;
    free(streams->label);
    streams->label = copy;
    streams->seed = seed;
    for (size_t i = 0; i < streams->count; i++) {
        rwi_stream *stream = &streams->list[i];
        if (!has_label(stream, copy))
            continue;
        free(stream->state.data);
        *stream = (rwi_stream){
            .name = stream->name, .label = stream->label, .key = key_of_name(seed, stream->name)};
    }
    return RW_OK;
}
