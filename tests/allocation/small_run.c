#include "small_run.h"

#include "heap.h"

#include <glob.h>
#include <stdio.h>

#define ELEMENTS 6

static rw_status take_step(rw_run *run, const rw_step *step, rw_tree_sum *sum, rw_tensor weights)
{
    const rw_batch *batch = &step->batch;
    float leaf[ELEMENTS], gradient[ELEMENTS];
    RWI_TRY(rw_timers_start(rw_run_timers(run), "step"));
    RWI_TRY(rw_tree_sum_begin(
        sum, (rw_leaf_range){batch->microbatch_count, batch->local_first, batch->local_count}, gradient));
    for (int64_t i = 0; i < batch->local_count; i++) {
        uint64_t position = batch->position + (uint64_t)(batch->local_first + i);
        rw_key key = rw_microbatch_key(rw_run_key(run), position);
        RWI_TRY(rw_random_normal(key, NULL, 0, 1, RW_FLOAT32, leaf, sizeof leaf, NULL));
        RWI_TRY(rw_run_trace_loss(run, position, leaf[0]));
        RWI_TRY(rw_tree_sum_add(sum, RW_FLOAT32, leaf));
    }
    RWI_TRY(rw_tree_sum_finish(sum));
    for (int i = 0; i < ELEMENTS; i++)
        ((float *)weights.data)[i] -= gradient[i];
    weights.data = gradient;
    RWI_TRY(rw_run_trace_gradients(run, &weights, 1));
    RWI_TRY(rw_timers_stop(rw_run_timers(run), "step"));
    RWI_TRY(rw_run_trace_hyperparameter(run, "lr", (double)step->index));
    RWI_TRY(rw_run_log_scalar(run, rw_comm_rank(rw_run_comm(run)) ? "others" : "first", 1));
    return rw_run_end_step(run);
}

static rw_status list_marked(void *tensors, rw_state_listing *out)
{
    static const bool frozen[] = {false, true};
    *out = (rw_state_listing){.tensors = tensors, .count = 2, .frozen = frozen};
    return RW_OK;
}

static rw_status load_first(void *tensors, rw_checkpoint *checkpoint, const char *json)
{
    (void)json;
    return rw_checkpoint_read(checkpoint, tensors, 1);
}

/* A tuning run also has a frozen tensor, saves behind its steps, and tags its last. */
static rw_status train(rw_comm *comm, const char *run_dir, const char *seed, const char *steps, bool tunes)
{
    static _Thread_local float values[ELEMENTS];
    static _Thread_local rw_tensor state[2];
    static float base[ELEMENTS];
    const char *arguments[] = {"--run-dir",
                               run_dir,
                               "--seed",
                               seed,
                               "--train-iters",
                               steps,
                               "--micro-batch-size=1",
                               "--global-batch-size=3",
                               "--save-interval=1",
                               "--async-save",
                               "--no-save-frozen"};
    MAKE(rw_shard, shard, rw_shard_create_whole((int64_t[]){ELEMENTS}, 1, NULL, &shard), rw_shard_destroy);
    int role = heap_set_role(HEAP_BYSTANDER); /* Options have a scenario of their own. */
    MAKE(rw_options, options, rw_run_options_create(&options), rw_options_destroy);
    RWI_TRY(rw_options_parse(options, arguments, RWI_COUNT(arguments) - (tunes ? 0 : 2),
                             RW_PARSE_NO_ENVIRONMENT));
    heap_set_role(role);
    rw_run_setup setup = RW_RUN_SETUP_INIT;
    setup.comm = comm;
    MAKE(rw_run, run, rw_run_open(options, &setup, &run), rw_run_close);
    state[0] =
        (rw_tensor){"model/a.weight.with.a.long.name", RW_FLOAT32, shard, memset(values, 0, sizeof values)};
    state[1] = (rw_tensor){"model/base", RW_FLOAT32, shard, base};
    RWI_TRY(tunes ? rw_run_attach_state(run,
                                        &(rw_run_state){sizeof(rw_run_state), state, list_marked, load_first})
                  : rw_run_attach(run, state, 1));
    observe_number(rw_run_progress(run)->step);
    RWI_TRY(rw_run_set_dataset(run, 10, 1));
    MAKE(rw_tree_sum, sum, rw_tree_sum_create(rw_run_dp_comm(run), RW_FLOAT32, ELEMENTS, &sum),
         rw_tree_sum_destroy);
    for (;;) {
        const rw_step *step;
        RWI_TRY(rw_run_begin_step(run, &step));
        if (!step)
            return RW_OK;
        if (!tunes && step->index == 1)
            RWI_TRY(rw_run_finish(run));
        if (tunes && step->index + 1 == rw_run_progress(run)->total_steps)
            RWI_TRY(rw_run_save_tagged(run, "best"));
        RWI_TRY(take_step(run, step, sum, state[0]));
        observe(values, sizeof values);
    }
}

rw_status small_run(rw_comm *comm, const char *run_dir, const char *seed, const char *steps)
{
    return train(comm, run_dir, seed, steps, false);
}

rw_status small_tuning_run(rw_comm *comm, const char *run_dir, const char *steps)
{
    return train(comm, run_dir, "7", steps, true);
}

static const char *wanted[3];

static rw_status run_as_wanted(rw_comm *comm)
{
    return small_run(comm, wanted[0], wanted[1], wanted[2]);
}

void small_run_prepare(const char *run_dir, const char *seed, const char *steps)
{
    memcpy(wanted, (const char *[]){run_dir, seed, steps}, sizeof wanted);
    run_undisturbed((scenario){.attempt = run_as_wanted, .ranks = 1});
}

rw_status small_run_check_steps(const char *run_dir, uint64_t oldest, uint64_t newest)
{
    char pattern[4096];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/checkpoints/damaged-*", run_dir);
    bool was_moved = glob(pattern, 0, NULL, &found) != GLOB_NOMATCH;
    globfree(&found);
    if (was_moved)
        return rwi_fail(RW_ERR_STATE, "a whole step was moved aside as damaged");
    rw_checkpoint *checkpoint;
    rw_status status = rw_checkpoint_open(run_dir, RW_NEWEST_STEP, &checkpoint);
    if (status != RW_OK)
        return status == RW_ERR_NOT_FOUND && oldest == 0 ? RW_OK : status;
    uint64_t step = rw_checkpoint_get_info(checkpoint)->step;
    status = rw_checkpoint_verify(checkpoint);
    rw_checkpoint_close(checkpoint);
    rank_expect(step >= oldest && step <= newest);
    return status;
}
