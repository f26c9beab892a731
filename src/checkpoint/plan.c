#include "checkpoint/plan.h"

#include "base/memory.h"
#include "checkpoint/inventory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Replicas split a piece between them only into parts of at least this size. */
#define MIN_PART_BYTES ((int64_t)4 << 20)

typedef struct member {
    void *message; /* An aligned copy. */
    const rwi_region **regions;
    int next_alike; /* The next rank with the same catalogue, or 0. */
    int last_alike; /* In the first such rank. */
    uint64_t load_bytes;
} member;

/* A tensor's entry in one catalogue. */
typedef struct mention {
    int sender, index;
    const rwi_inventory_item *item;
} mention;

typedef struct mentions {
    mention *list;
    size_t count, capacity;
} mentions;

typedef struct planner {
    rwi_manifest *manifest;
    rwi_orders *orders;
    member *members;
    mentions *by_name;
    size_t name_capacity;
    rwi_table catalogues, layouts, memories;
    int *first_with_catalogue;
    size_t *first_with_memory;
    int64_t *key;
} planner;

int rwi_catalogue_sender(const uint64_t *catalogue_hashes, int rank)
{
    int sender = 0;
    while (catalogue_hashes[sender] != catalogue_hashes[rank])
        sender++;
    return sender;
}

static rw_status add_order(planner *plan, rwi_order order)
{
    rwi_orders *orders = plan->orders;
    RWI_TRY(rwi_reserve(&orders->list, &orders->capacity, orders->count + 1, sizeof order));
    orders->list[orders->count++] = order;
    return RW_OK;
}

static rw_status add_mention(planner *plan, mention found)
{
    rwi_table *names = &plan->manifest->names;
    size_t known = names->count, number;
    RWI_TRY(rwi_reserve(&plan->by_name, &plan->name_capacity, known + 1, sizeof *plan->by_name));
    plan->by_name[known] = (mentions){0};
    RWI_TRY(rwi_table_add(names, found.item->name, strlen(found.item->name), &number));
    mentions *all = &plan->by_name[number];
    RWI_TRY(rwi_reserve(&all->list, &all->capacity, all->count + 1, sizeof found));
    all->list[all->count++] = found;
    return RW_OK;
}

static rw_status admit(planner *plan, int rank, rw_blob inventory, uint64_t catalogue_hash)
{
    member *self = &plan->members[rank];
    self->message = rwi_calloc(inventory.bytes, 1);
    if (!self->message)
        return RW_ERR_NOMEM;
    const rwi_inventory_head *head = memcpy(self->message, inventory.data, inventory.bytes);
    self->regions = rwi_calloc(head->region_count, sizeof(const rwi_region *));
    if (!self->regions)
        return RW_ERR_NOMEM;
    const char *cursor = (const char *)(head + 1);
    for (size_t i = 0; i < head->region_count; cursor += self->regions[i++]->bytes)
        self->regions[i] = (const void *)cursor;

    size_t known = plan->catalogues.count, catalogue;
    RWI_TRY(rwi_table_add(&plan->catalogues, &catalogue_hash, sizeof catalogue_hash, &catalogue));
    if (catalogue < known) {
        member *first = &plan->members[plan->first_with_catalogue[catalogue]];
        plan->members[first->last_alike].next_alike = rank;
        first->last_alike = rank;
        return RW_OK;
    }
    plan->first_with_catalogue[catalogue] = self->last_alike = rank;
    for (size_t i = 0; i < head->item_count; i++) {
        const rwi_inventory_item *item = (const void *)cursor;
        RWI_TRY(add_mention(plan, (mention){rank, (int)i, item}));
        cursor += item->bytes;
    }
    return RW_OK;
}

static rw_status add_holder(rwi_layout *layout, rwi_table *distinct, const rwi_region *region, int rank)
{
    size_t number;
    RWI_TRY(rwi_table_add(distinct, region, (size_t)region->bytes, &number));
    if (number == layout->piece_count) {
        RWI_TRY(rwi_reserve(&layout->pieces, &layout->piece_capacity, number + 1, sizeof(rwi_piece)));
        rwi_region *copy = rwi_calloc((size_t)region->bytes, 1);
        if (!copy)
            return RW_ERR_NOMEM;
        layout->pieces[layout->piece_count++] =
            (rwi_piece){.region = memcpy(copy, region, (size_t)region->bytes)};
    }
    rwi_piece *piece = &layout->pieces[number];
    RWI_TRY(rwi_reserve(&piece->ranks, &piece->rank_capacity, piece->rank_count + 1, sizeof rank));
    piece->ranks[piece->rank_count++] = rank;
    return RW_OK;
}

static rw_status gather_pieces(const planner *plan, const mentions *all, rwi_table *distinct, rwi_layout *out)
{
    for (const mention *m = all->list; m < all->list + all->count; m++) {
        int rank = m->sender;
        do {
            const rwi_region *region = plan->members[rank].regions[m->item->region];
            if (region->ndim != out->ndim ||
                memcmp(region->words, out->shape, (size_t)out->ndim * sizeof *out->shape) != 0)
                return rwi_fail(
                    RW_ERR_MISMATCH,
                    "the tensor \"%s\" has the global shape %s on rank %d but %s on rank %d; give "
                    "each rank's piece a shard of the whole tensor",
                    m->item->name, rwi_describe_shape(out->shape, out->ndim).text, all->list[0].sender,
                    rwi_describe_shape(region->words, (int)region->ndim).text, rank);
            if (region->elements > 0)
                RWI_TRY(add_holder(out, distinct, region, rank));
            rank = plan->members[rank].next_alike;
        } while (rank != 0);
    }
    return RW_OK;
}

static rw_status check_cover(const rwi_layout *layout, const char *name)
{
    int64_t held;
    if (rwi_layout_is_exact(layout, &held))
        return RW_OK;
    if (held < layout->elements)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the ranks' shards hold only %" PRId64 " of the %" PRId64
                        " elements of \"%s\"; every rank with a piece of it must pass that to the save",
                        held, layout->elements, name);
    return rwi_fail(RW_ERR_MISMATCH,
                    "the ranks' shards of \"%s\" overlap; any two must be equal or have no element in common",
                    name);
}

static rw_status add_layout(planner *plan, const mentions *all)
{
    size_t number = plan->manifest->layout_count++;
    rwi_layout *layout = &plan->manifest->layouts[number];
    const rwi_region *first = plan->members[all->list[0].sender].regions[all->list[0].item->region];
    uint64_t elements = 1;
    for (; layout->ndim < first->ndim; layout->ndim++) {
        layout->shape[layout->ndim] = first->words[layout->ndim];
        elements *= (uint64_t)first->words[layout->ndim];
    }
    layout->elements = (int64_t)elements;

    rwi_table distinct = {0};
    rw_status status = gather_pieces(plan, all, &distinct, layout);
    rwi_table_clear(&distinct);
    RWI_TRY(status);
    RWI_TRY(check_cover(layout, all->list[0].item->name));
    for (size_t i = 0; i < layout->piece_count; i++) {
        const rwi_piece *piece = &layout->pieces[i];
        for (size_t place = 0; place < piece->rank_count; place++)
            RWI_TRY(add_order(plan, (rwi_order){piece->ranks[place], (int32_t)number, -1, (int32_t)place,
                                                (int32_t)piece->rank_count}));
    }
    return RW_OK;
}

/* Tensors have one layout if they have the same region numbers in the same catalogues. */
static rw_status find_layout(planner *plan, const mentions *all, size_t *layout)
{
    const mention *first = &all->list[0];
    for (size_t i = 0; i < all->count; i++) {
        const mention *m = &all->list[i];
        if (m->item->dtype != first->item->dtype)
            return rwi_fail(
                RW_ERR_MISMATCH,
                "the tensor \"%s\" is %s on rank %d but %s on rank %d; use one type on every rank",
                m->item->name, rw_dtype_name((rw_dtype)first->item->dtype), first->sender,
                rw_dtype_name((rw_dtype)m->item->dtype), m->sender);
        plan->key[2 * i] = m->sender;
        plan->key[2 * i + 1] = m->item->region;
    }
    RWI_TRY(rwi_table_add(&plan->layouts, plan->key, 2 * all->count * sizeof *plan->key, layout));
    return *layout == plan->manifest->layout_count ? add_layout(plan, all) : RW_OK;
}

/* Two names are one tensor only if they share memory on every rank that holds any of it. */
static rw_status list_tensor(planner *plan, size_t tensor)
{
    const mentions *all = &plan->by_name[tensor];
    size_t layout, words = 0, known = plan->memories.count, memory = known;
    RWI_TRY(find_layout(plan, all, &layout));
    for (const mention *m = all->list; m < all->list + all->count; m++) {
        if (m->item->memory >= 0) {
            plan->key[words++] = m->sender;
            plan->key[words++] = m->item->memory;
        }
    }
    if (words > 0)
        RWI_TRY(rwi_table_add(&plan->memories, plan->key, words * sizeof *plan->key, &memory));
    if (memory < known) {
        rwi_manifest_set_shared(plan->manifest, tensor, plan->first_with_memory[memory]);
    } else {
        plan->first_with_memory[memory] = tensor;
        rwi_manifest_set_stored(plan->manifest, tensor, (rw_dtype)all->list[0].item->dtype, layout);
    }
    return RW_OK;
}

/* Starts the tensor at the replica that has least to write so far. */
static void choose_writers(planner *plan, rwi_listed_tensor *tensor)
{
    const rwi_layout *layout = &plan->manifest->layouts[tensor->layout];
    const rwi_piece *widest = &layout->pieces[0], *end = layout->pieces + layout->piece_count;
    int64_t element_bytes = (int64_t)rw_dtype_size(tensor->view.dtype);
    size_t fewest = widest->rank_count;
    for (const rwi_piece *piece = layout->pieces; piece < end; piece++) {
        widest = piece->rank_count > widest->rank_count ? piece : widest;
        fewest = RWI_MIN(fewest, piece->rank_count);
    }
    int64_t parts = widest->region->elements * element_bytes / MIN_PART_BYTES;
    tensor->parts = (int)RWI_MAX(RWI_MIN(parts, (int64_t)fewest), 1);
    for (size_t turn = 1; turn < widest->rank_count; turn++) {
        if (plan->members[widest->ranks[turn]].load_bytes <
            plan->members[widest->ranks[tensor->turn]].load_bytes)
            tensor->turn = (int)turn;
    }
    for (const rwi_piece *piece = layout->pieces; piece < end; piece++) {
        uint64_t part_bytes = (uint64_t)(piece->region->elements * element_bytes / tensor->parts);
        for (int part = 0; part < tensor->parts; part++)
            plan->members[rwi_part_writer(piece, tensor, part)].load_bytes += part_bytes;
    }
}

typedef struct sized_tensor {
    int64_t bytes;
    size_t number;
} sized_tensor;

static int largest_first(const void *a, const void *b)
{
    const sized_tensor *left = a, *right = b;
    if (left->bytes != right->bytes)
        return left->bytes < right->bytes ? 1 : -1;
    return (left->number > right->number) - (left->number < right->number);
}

static rw_status assign(planner *plan, size_t number)
{
    rwi_listed_tensor *tensor = &plan->manifest->tensors[number];
    choose_writers(plan, tensor);
    const mentions *all = &plan->by_name[number];
    for (const mention *m = all->list; m < all->list + all->count; m++) {
        if (m->item->memory >= 0)
            RWI_TRY(add_order(plan, (rwi_order){m->sender, (int32_t)tensor->layout, m->index, tensor->turn,
                                                tensor->parts}));
    }
    return RW_OK;
}

static rw_status share_the_writing(planner *plan)
{
    const rwi_manifest *manifest = plan->manifest;
    sized_tensor *queue = rwi_calloc(manifest->tensor_count, sizeof *queue);
    if (!queue)
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        const rwi_listed_tensor *tensor = &manifest->tensors[i];
        int64_t elements = tensor->stored == i ? manifest->layouts[tensor->layout].elements : 0;
        queue[i] = (sized_tensor){elements * (int64_t)rw_dtype_size(tensor->view.dtype), i};
    }
    qsort(queue, manifest->tensor_count, sizeof *queue, largest_first);
    rw_status status = RW_OK;
    for (size_t i = 0; i < manifest->tensor_count && queue[i].bytes > 0 && status == RW_OK; i++)
        status = assign(plan, queue[i].number);
    free(queue);
    return status;
}

static rw_status make(planner *plan, const rw_blob *inventories, const uint64_t *catalogue_hashes)
{
    rwi_manifest *manifest = plan->manifest;
    size_t ranks = (size_t)manifest->world_size;
    plan->members = rwi_calloc(ranks, sizeof *plan->members);
    plan->first_with_catalogue = rwi_calloc(ranks, sizeof *plan->first_with_catalogue);
    plan->key = rwi_calloc(2 * ranks, sizeof *plan->key);
    if (!plan->members || !plan->first_with_catalogue || !plan->key)
        return RW_ERR_NOMEM;
    for (int rank = 0; rank < manifest->world_size; rank++)
        RWI_TRY(admit(plan, rank, inventories[rank], catalogue_hashes[rank]));

    if (!plan->by_name)
        return RW_OK; /* No rank has a tensor. */
    size_t names = manifest->names.count;
    manifest->tensors = rwi_calloc(names, sizeof *manifest->tensors);
    manifest->layouts = rwi_calloc(names, sizeof *manifest->layouts);
    plan->first_with_memory = rwi_calloc(names, sizeof *plan->first_with_memory);
    if (!manifest->tensors || !manifest->layouts || !plan->first_with_memory)
        return RW_ERR_NOMEM;
    for (; manifest->tensor_count < names; manifest->tensor_count++)
        RWI_TRY(list_tensor(plan, manifest->tensor_count));
    return share_the_writing(plan);
}

rw_status rwi_plan_make(const rw_blob *inventories, const uint64_t *catalogue_hashes, int world_size,
                        rwi_manifest *manifest, rwi_orders *orders)
{
    manifest->world_size = world_size;
    manifest->block_bytes = RWI_BLOCK_BYTES;
    planner plan = {.manifest = manifest, .orders = orders};
    rw_status status = make(&plan, inventories, catalogue_hashes);
    for (int rank = 0; plan.members && rank < world_size; rank++) {
        free(plan.members[rank].message);
        free((void *)plan.members[rank].regions);
    }
    for (size_t i = 0; plan.by_name && i < manifest->names.count; i++)
        free(plan.by_name[i].list);
    free(plan.members);
    free(plan.by_name);
    free(plan.first_with_catalogue);
    free(plan.first_with_memory);
    free(plan.key);
    rwi_table_clear(&plan.catalogues);
    rwi_table_clear(&plan.layouts);
    rwi_table_clear(&plan.memories);
    return status;
}

rw_status rwi_plan_shares(const rwi_orders *orders, int rank, int catalogue_sender, const rw_tensor *tensors,
                          rw_range *shares)
{
    size_t layout_count = 0;
    for (size_t i = 0; i < orders->count; i++)
        layout_count = RWI_MAX(layout_count, (size_t)orders->list[i].layout + 1);
    rwi_order *seats = rwi_calloc(layout_count, sizeof *seats);
    if (!seats)
        return RW_ERR_NOMEM;
    /* A layout's seats come before any tensor that has it. */
    for (size_t i = 0; i < orders->count; i++) {
        rwi_order order = orders->list[i], seat = seats[order.layout];
        if (order.item < 0 && order.rank == rank)
            seats[order.layout] = order;
        if (order.item < 0 || order.rank != catalogue_sender || seat.count == 0)
            continue;
        int part = rwi_part_of_place((size_t)seat.place, (size_t)seat.count, order.place);
        if (part < order.count)
            shares[order.item] =
                rwi_part_range(rw_shard_local_count(tensors[order.item].shard), order.count, part);
    }
    free(seats);
    return RW_OK;
}
