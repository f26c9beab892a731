#include "checkpoint/read_plan.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static rw_status find_pieces(const rwi_layout *layout, rwi_read_group *group)
{
    for (const rwi_piece *piece = layout->pieces; piece < layout->pieces + layout->piece_count; piece++) {
        bool meet;
        RWI_TRY(rwi_regions_meet(piece->region, group->region, &meet));
        if (!meet)
            continue;
        RWI_TRY(rwi_reserve((void *)&group->pieces, &group->piece_capacity, group->piece_count + 1,
                            sizeof(const rwi_piece *)));
        group->pieces[group->piece_count++] = piece;
    }
    return RW_OK;
}

static rw_status add_request(const rwi_manifest *manifest, const rw_tensor *tensor, size_t index,
                             rwi_read_plan *plan)
{
    rwi_read_request *request = &plan->requests[index];
    request->next = RWI_END_OF_CHAIN;
    rwi_table_find(&manifest->names, tensor->name, strlen(tensor->name), &request->tensor);
    size_t layout = manifest->tensors[request->tensor].layout, region, number;
    RWI_TRY(rwi_region_number(&plan->regions, tensor->shard, &region));
    size_t key[] = {layout, region};
    RWI_TRY(rwi_table_add(&plan->group_keys, key, sizeof key, &number));
    rwi_read_group *group = &plan->groups[number];
    if (number < plan->group_count) {
        plan->requests[group->last].next = index;
        group->last = index;
        return RW_OK;
    }
    plan->group_count++;
    *group = (rwi_read_group){.region = plan->regions.keys[region].data, .first = index, .last = index};
    return find_pieces(&manifest->layouts[layout], group);
}

rw_status rwi_read_plan_make(const rwi_manifest *manifest, const rw_tensor *tensors, size_t count,
                             rwi_read_plan *out)
{
    *out = (rwi_read_plan){.requests = rwi_calloc(count, sizeof *out->requests),
                           .groups = rwi_calloc(count, sizeof *out->groups)};
    if (!out->requests || !out->groups)
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < count; i++)
        RWI_TRY(add_request(manifest, &tensors[i], i, out));
    return RW_OK;
}

void rwi_read_plan_clear(rwi_read_plan *plan)
{
    for (size_t i = 0; i < plan->group_count; i++)
        free((void *)plan->groups[i].pieces);
    free(plan->groups);
    free(plan->requests);
    rwi_table_clear(&plan->regions);
    rwi_table_clear(&plan->group_keys);
    *plan = (rwi_read_plan){0};
}

/* A rank's place among those that held a piece. */
typedef struct seat {
    const rwi_piece *piece;
    size_t layout, place;
} seat;

typedef struct tour {
    const rwi_manifest *manifest;
    seat *seats;
    size_t seat_count, seat_capacity;
    size_t *first_tensor, *next_tensor; /* Chains the stored tensors of each layout. */
} tour;

static int by_rank(const void *a, const void *b)
{
    const seat *left = a, *right = b;
    int later = left->piece->ranks[left->place] - right->piece->ranks[right->place];
    return later ? later : (left->layout > right->layout) - (left->layout < right->layout);
}

static rw_status add_seats(tour *trip, size_t layout, const rwi_piece *piece, int share, int shares)
{
    for (size_t place = 0; place < piece->rank_count; place++) {
        if (piece->ranks[place] % shares != share)
            continue;
        RWI_TRY(rwi_reserve(&trip->seats, &trip->seat_capacity, trip->seat_count + 1, sizeof(seat)));
        trip->seats[trip->seat_count++] = (seat){piece, layout, place};
    }
    return RW_OK;
}

static rw_status prepare_tour(tour *trip, int share, int shares)
{
    const rwi_manifest *manifest = trip->manifest;
    trip->first_tensor = rwi_calloc(manifest->layout_count, sizeof *trip->first_tensor);
    trip->next_tensor = rwi_calloc(manifest->tensor_count, sizeof *trip->next_tensor);
    if (!trip->first_tensor || !trip->next_tensor)
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < manifest->layout_count; i++) {
        trip->first_tensor[i] = RWI_END_OF_CHAIN;
        for (size_t j = 0; j < manifest->layouts[i].piece_count; j++)
            RWI_TRY(add_seats(trip, i, &manifest->layouts[i].pieces[j], share, shares));
    }
    for (size_t i = manifest->tensor_count; i-- > 0;) {
        if (manifest->tensors[i].stored != i)
            continue;
        trip->next_tensor[i] = trip->first_tensor[manifest->tensors[i].layout];
        trip->first_tensor[manifest->tensors[i].layout] = i;
    }
    if (trip->seat_count)
        qsort(trip->seats, trip->seat_count, sizeof(seat), by_rank);
    return RW_OK;
}

static rw_status visit_seat(const tour *trip, seat at, rwi_part_visitor visit, void *context)
{
    for (size_t i = trip->first_tensor[at.layout]; i != RWI_END_OF_CHAIN; i = trip->next_tensor[i]) {
        const rwi_listed_tensor *tensor = &trip->manifest->tensors[i];
        int part = rwi_part_of_place(at.place, at.piece->rank_count, tensor->turn);
        if (part >= tensor->parts)
            continue;
        rw_range range = rwi_part_range(at.piece->region->elements, tensor->parts, part);
        if (range.start < range.stop)
            RWI_TRY(visit(context, i, at.piece, part));
    }
    return RW_OK;
}

rw_status rwi_visit_parts(const rwi_manifest *manifest, int share, int shares, rwi_part_visitor visit,
                          void *context)
{
    tour trip = {.manifest = manifest};
    rw_status status = prepare_tour(&trip, share, shares);
    for (size_t i = 0; i < trip.seat_count && status == RW_OK; i++)
        status = visit_seat(&trip, trip.seats[i], visit, context);
    free(trip.seats);
    free(trip.first_tensor);
    free(trip.next_tensor);
    return status;
}
