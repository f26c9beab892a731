#include "base/memory.h"

#include <rankwise/env.h>

#include <stdio.h>
#include <string.h>

#define TORCH_DEFAULT_PORT 29500
/* Derived ports lie under PyTorch's default and under the kernel's ephemeral range. */
#define FIRST_DERIVED_PORT 20000
#define DERIVED_PORTS 9000
#define NUMBER_BYTES 12

/* Jobs that share a node must not share a port. Consecutive ids give distinct ones. */
static int choose_port(const rw_launch *launch)
{
    if (launch->master_port != RW_UNKNOWN)
        return launch->master_port;
    if (!launch->job_id)
        return TORCH_DEFAULT_PORT;
    int offset = 0;
    for (const char *at = launch->job_id; *at; at++)
        offset = (offset * 31 + (unsigned char)*at) % DERIVED_PORTS;
    return FIRST_DERIVED_PORT + offset;
}

rw_status rw_launch_variables(const rw_launch *launch, rw_variable **variables, size_t *count)
{
    RWI_REQUIRE(variables);
    RWI_REQUIRE(count);
    *variables = NULL;
    *count = 0;
    RWI_REQUIRE(launch);

    /* An indexed job starts one process in each pod, though no variable says so. */
    bool alone_in_pod = strcmp(launch->started_by, "kubernetes") == 0 && launch->local_rank == RW_UNKNOWN;
    const struct {
        const char *name;
        int value;
    } numbers[] = {
        {"RANK", launch->rank},
        {"WORLD_SIZE", launch->world_size},
        {"LOCAL_RANK", alone_in_pod ? 0 : launch->local_rank},
        {"LOCAL_WORLD_SIZE", alone_in_pod ? 1 : launch->local_world_size},
        {"GROUP_RANK", launch->node_rank},
        {"GROUP_WORLD_SIZE", launch->node_count},
        {"MASTER_PORT", choose_port(launch)},
    };
    const char *address = launch->master_addr;
    if (!address && launch->node_count == 1)
        address = "127.0.0.1";

    size_t slots = RWI_COUNT(numbers) + 1;
    rw_variable *table =
        rwi_calloc(1, slots * (sizeof *table + NUMBER_BYTES) + (address ? strlen(address) : 0));
    if (!table)
        return RW_ERR_NOMEM;
    char *text = (char *)(table + slots);
    for (size_t i = 0; i < RWI_COUNT(numbers); i++) {
        if (numbers[i].value == RW_UNKNOWN)
            continue;
        table[(*count)++] = (rw_variable){numbers[i].name, text};
        text += snprintf(text, NUMBER_BYTES, "%d", numbers[i].value) + 1;
    }
    if (address)
        table[(*count)++] = (rw_variable){"MASTER_ADDR", memcpy(text, address, strlen(address) + 1)};
    *variables = table;
    return RW_OK;
}
