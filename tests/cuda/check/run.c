/* A run whose state is on the GPU. */
#include "check.h"

#define ELEMENTS 1000

/* Each step drops some of the weights, in place. A NULL `on` runs on the CPU, and gives the expected digest.
 */
static uint64_t train(const gpu *on, const char *directory, int64_t exit_interval, uint64_t *steps_taken)
{
    float host[ELEMENTS];
    OK(rw_random_normal(rw_key_from_seed(1), NULL, 0, 1, RW_FLOAT32, host, sizeof host, NULL));
    rw_options *options;
    OK(rw_run_options_create(&options));
    OK(rw_options_set_integer(options, "train-iters", 6));
    OK(rw_options_set_integer(options, "global-batch-size", 1));
    OK(rw_options_set_integer(options, "micro-batch-size", 1));
    if (directory)
        OK(rw_options_set(options, "run-dir", directory));
    if (exit_interval)
        OK(rw_options_set_integer(options, "exit-interval", exit_interval));

    rw_run *run;
    rw_shard *shard;
    OK(rw_shard_create_whole((int64_t[]){ELEMENTS}, 1, NULL, &shard));
    rw_tensor weights = {"model/w", RW_FLOAT32, shard, on ? upload(on, host, sizeof host) : host};
    OK(rw_run_open(options, NULL, &run));
    OK(on ? rw_run_attach_cuda(run, on->stream, &weights, 1) : rw_run_attach(run, &weights, 1));
    rw_random_options where = {sizeof where, .cuda = on ? &on->stream : NULL};
    for (*steps_taken = 0;; ++*steps_taken) {
        const rw_step *step;
        OK(rw_run_begin_step(run, &step));
        if (!step)
            break;
        OK(rw_random_dropout(step->key, shard, 0.1, RW_FLOAT32, weights.data, sizeof host, weights.data,
                             sizeof host, &where));
        OK(rw_run_end_step(run));
    }
    uint64_t digest;
    OK(rw_run_digest(run, "model/", &digest));
    rw_run_close(run);
    if (on)
        release(on, weights.data);
    rw_shard_destroy(shard);
    rw_options_destroy(options);
    return digest;
}

void check_resumed_run(const gpu *on)
{
    const char *directory = make_directory();
    uint64_t steps, expected = train(NULL, NULL, 0, &steps);
    CHECK(train(on, directory, 4, &steps) != expected && steps == 4);
    CHECK(train(on, directory, 0, &steps) == expected && steps == 2);
    remove_directory(directory);
}
