/* A tiny job for the fault tests: checkpoint-job RUN_DIR RANKS STEPS [TAG]. It resumes by itself, saves after
 * each step, keeps only the last, and ends by printing a checksum of its state. */
#include "fixture.h"

#include "checkpoint/checksum.h"
#include "checkpoint/store.h"

#include <inttypes.h>

#define LENGTH 24000

typedef struct job {
    const char *run_dir;
    uint64_t steps;
    rwi_table tags; /* For every step. */
} job;

static void report(rw_comm *comm, const char *event, uint64_t value)
{
    if (rw_comm_rank(comm) == 0) {
        printf("%s %" PRIu64 "\n", event, value);
        fflush(stdout);
    }
}

static rw_status load(void *tensor, rw_checkpoint *checkpoint)
{
    return rw_checkpoint_read(checkpoint, tensor, 1);
}

static rw_status train(rw_comm *comm, rw_store *store, const job *settings, rw_tensor *tensor)
{
    rw_checkpoint *resumed;
    RWI_TRY(rw_store_resume(store, load, tensor, &resumed));
    uint64_t step = resumed ? rw_checkpoint_get_info(resumed)->step : 0, *values = tensor->data;
    rw_checkpoint_close(resumed);
    report(comm, "resumed", step);
    while (step < settings->steps) {
        for (int64_t i = 0; i < rw_shard_local_count(tensor->shard); i++)
            values[i] = testing_random(&values[i]);
        rw_checkpoint_info info = {.struct_size = sizeof info, .step = ++step};
        RWI_TRY(rwi_store_save(store, &info, tensor, 1, NULL, (rwi_labels){.tags = &settings->tags}));
        report(comm, "saved", step);
    }
    static _Thread_local uint64_t whole[LENGTH];
    RWI_TRY(rw_comm_allgather(comm, "the state", values, sizeof whole / (size_t)rw_comm_size(comm), whole));
    report(comm, "checksum", rwi_checksum(whole, sizeof whole));
    return RW_OK;
}

static rw_status run_rank(rw_comm *comm, void *context)
{
    const job *settings = context;
    rw_store_options options = RW_STORE_OPTIONS_INIT;
    options.keep_last = 1;
    rw_store *store;
    RWI_TRY(rw_store_open(comm, settings->run_dir, &options, &store));
    int64_t each = LENGTH / rw_comm_size(comm), start = each * rw_comm_rank(comm);
    rw_tensor tensor = make_tensor("model/state", RW_UINT64, flat_shard(LENGTH, start, start + each), 0);
    rw_status status = train(comm, store, settings, &tensor);
    drop_tensor(tensor);
    rw_store_close(store);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 4 && argc != 5)
        return 2;
    rw_log_set_sink(RW_LOG_WARNING, NULL, NULL);
    job settings = {.run_dir = argv[1], .steps = strtoull(argv[3], NULL, 10)};
    if (argc == 5 && rwi_table_add(&settings.tags, argv[4], strlen(argv[4]), &(size_t){0}) != RW_OK)
        return 2;
    int ranks = (int)strtol(argv[2], NULL, 10);
    static testing_outcome outcomes[TESTING_MAX_RANKS];
    rw_status status = testing_run_ranks(ranks, run_rank, &settings, outcomes);
    for (int rank = 0; rank < ranks && status != RW_OK; rank++)
        printf("failed %s\n", outcomes[rank].error);
    rwi_table_clear(&settings.tags);
    return status != RW_OK;
}
