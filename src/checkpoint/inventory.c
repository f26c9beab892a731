#include "checkpoint/inventory.h"

#include "base/memory.h"
#include "base/printable.h"
#include "checkpoint/checksum.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/table.h"

#include <stdlib.h>
#include <string.h>

typedef struct stocktaking {
    const rwi_stage *stage;
    rwi_table names, regions, memories;
    rwi_inventory catalogue;
} stocktaking;

rw_status rwi_tensor_check(const rw_tensor *tensor, size_t index)
{
    const char *name = tensor->name;
    if (!name || !*name)
        return rwi_fail(RW_ERR_INVALID, "tensor %zu has no name; give it one such as \"model/weight\"",
                        index);
    if (!rw_dtype_size(tensor->dtype))
        return rwi_fail(RW_ERR_INVALID, "the tensor \"%s\" has the dtype %d, which is no rw_dtype", name,
                        (int)tensor->dtype);
    if (!tensor->shard)
        return rwi_fail(RW_ERR_INVALID, "the tensor \"%s\" has no shard; see rw_shard_create_whole()", name);
    if (rw_shard_is_partial(tensor->shard))
        return rwi_fail(RW_ERR_INVALID, "the tensor \"%s\" holds partial values; reduce it first", name);
    if (!tensor->data && rw_shard_local_count(tensor->shard) > 0)
        return rwi_fail(RW_ERR_INVALID, "the tensor \"%s\" has no data, though its shard is not empty", name);
    int64_t bytes;
    if (!rwi_mul_fits(rw_shard_global_count(tensor->shard), rw_dtype_size(tensor->dtype), &bytes))
        return rwi_fail(RW_ERR_OVERFLOW, "the tensor \"%s\" has 2^63 bytes or more; check its shape", name);
    return RW_OK;
}

static rw_status append(rwi_inventory *to, const void *data, size_t bytes)
{
    size_t padded = (bytes + 7) / 8 * 8;
    if (bytes == 0)
        return RW_OK;
    RWI_TRY(rwi_reserve(&to->message, &to->capacity, to->bytes + padded, 1));
    memcpy(to->message + to->bytes, data, bytes);
    memset(to->message + to->bytes + bytes, 0, padded - bytes);
    to->bytes += padded;
    return RW_OK;
}

static rw_status number_name(stocktaking *stock, const char *name, size_t index)
{
    if (!rwi_is_utf8(name))
        return rwi_fail(RW_ERR_INVALID, "the name of tensor %zu is not UTF-8; rename it", index);
    if (strcmp(name, RWI_SAFETENSORS_METADATA) == 0)
        return rwi_fail(RW_ERR_INVALID, "safetensors reserves the name \"%s\"; rename that tensor", name);
    size_t number;
    RWI_TRY(rwi_table_add(&stock->names, name, strlen(name), &number));
    if (number != index)
        return rwi_fail(RW_ERR_INVALID, "the tensor \"%s\" is given twice; a rank saves one shard of a name",
                        name);
    return RW_OK;
}

static rw_status add_item(stocktaking *stock, const rw_tensor *tensor, size_t index)
{
    size_t region, memory = SIZE_MAX;
    RWI_TRY(rwi_tensor_check(tensor, index));
    RWI_TRY(number_name(stock, tensor->name, index));
    RWI_TRY(rwi_region_number(&stock->regions, tensor->shard, &region));
    uint64_t identity[] = {(uintptr_t)tensor->data, rwi_stage_holds(stock->stage, tensor), tensor->dtype,
                           region};
    if (rw_shard_local_count(tensor->shard) > 0)
        RWI_TRY(rwi_table_add(&stock->memories, identity, sizeof identity, &memory));

    size_t name_bytes = strlen(tensor->name) + 1;
    rwi_inventory_item item = {.bytes = (int64_t)(sizeof item + (name_bytes + 7) / 8 * 8),
                               .dtype = tensor->dtype,
                               .region = (int64_t)region,
                               .memory = (int64_t)memory};
    RWI_TRY(append(&stock->catalogue, &item, sizeof item));
    return append(&stock->catalogue, tensor->name, name_bytes);
}

static rw_status compose(stocktaking *stock, const rw_tensor *tensors, size_t count, rwi_inventory *out)
{
    for (size_t i = 0; i < count; i++)
        RWI_TRY(add_item(stock, &tensors[i], i));
    rwi_inventory_head head = {stock->regions.count, count};
    RWI_TRY(append(out, &head, sizeof head));
    for (size_t i = 0; i < stock->regions.count; i++)
        RWI_TRY(append(out, stock->regions.keys[i].data, stock->regions.keys[i].bytes));
    out->catalogue_offset = out->bytes;
    RWI_TRY(append(out, stock->catalogue.message, stock->catalogue.bytes));
    out->catalogue_hash = rwi_checksum(out->message + out->catalogue_offset, stock->catalogue.bytes);
    return RW_OK;
}

rw_status rwi_inventory_take(const rw_tensor *tensors, size_t count, const rwi_stage *stage,
                             rwi_inventory *out)
{
    *out = (rwi_inventory){0};
    stocktaking stock = {.stage = stage};
    rw_status status = compose(&stock, tensors, count, out);
    rwi_table_clear(&stock.names);
    rwi_table_clear(&stock.regions);
    rwi_table_clear(&stock.memories);
    free(stock.catalogue.message);
    return status;
}
