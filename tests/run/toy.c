#include "toy.h"

#include "base/file.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_WORDS 64

typedef struct job {
    toy_plan plan;
    const char *run_dir;
    toy_result result;
} job;

rw_status toy_options(const char *words, rw_options **out)
{
    RWI_TRY(rw_run_options_create(out));
    RWI_TRY(rw_options_declare(
        *out, &(rw_option){"gain", RW_OPTION_INTEGER, "1", .marks = RW_OPTION_CHANGES_RESULTS}, 1,
        sizeof(rw_option)));
    RWI_TRY(rw_options_set_default(*out, "micro-batch-size", "1"));
    RWI_TRY(rw_options_set_default(*out, "global-batch-size", "6"));
    if (!strstr(words, "--train-samples"))
        RWI_TRY(rw_options_set_default(*out, "train-iters", "12"));
    char copy[4096], *rest;
    snprintf(copy, sizeof copy, "%s", words);
    const char *arguments[MAX_WORDS];
    size_t count = 0;
    for (char *word = strtok_r(copy, " ", &rest); word && count < MAX_WORDS;
         word = strtok_r(NULL, " ", &rest))
        arguments[count++] = word;
    return rw_options_parse(*out, arguments, count, RW_PARSE_NO_ENVIRONMENT);
}

static rw_status create_state(toy *self)
{
    const rw_mesh *mesh = rw_run_mesh(self->run);
    rw_placement whole[] = {RW_REPLICATE, RW_REPLICATE, RW_REPLICATE},
                 cut[] = {RW_REPLICATE, RW_REPLICATE, RW_SHARD(0)};
    RWI_TRY(rw_shard_create(mesh, self->rank, (int64_t[]){TOY_ELEMENTS}, 1, whole, 3, &self->shards[0]));
    RWI_TRY(rw_shard_create(mesh, self->rank, (int64_t[]){TOY_ELEMENTS}, 1, cut, 3, &self->shards[1]));
    int stage_size = rw_comm_size(rw_run_dp_comm(self->run)) * rw_comm_size(rw_run_tp_comm(self->run));
    if (self->rank < stage_size)
        self->tensors[self->tensor_count++] =
            (rw_tensor){"model/whole", RW_UINT32, self->shards[0], self->whole};
    if (self->rank >= rw_comm_size(rw_run_comm(self->run)) - stage_size)
        self->tensors[self->tensor_count++] = (rw_tensor){"model/cut", RW_UINT32, self->shards[1], self->cut};
    return rw_run_attach(self->run, self->tensors, self->tensor_count);
}

/* Every rank works out the whole batch's sum, but traces only its own samples. */
static rw_status read_batch(toy *self, const toy_plan *plan, const rw_step *step, uint64_t *sum)
{
    const rw_batch *batch = &step->batch;
    for (int64_t i = 0; i < batch->batch_size; i++) {
        uint64_t position = batch->position + (uint64_t)i, content;
        RWI_TRY(rw_sample_indices(rw_run_key(self->run), plan->data_size, position, &content, 1));
        content = content * 7 + plan->data_salt;
        *sum = *sum * 31 + content;
        int64_t own = i / batch->micro_batch_size - batch->local_first;
        if (own < 0 || own % step->local_stride != 0 || own / step->local_stride >= batch->local_count)
            continue;
        if (!plan->hides_contents)
            RWI_TRY(rw_run_trace_samples(self->run, position, &content, sizeof content));
        RWI_TRY(rw_run_trace_loss(self->run, position, (double)content / 8));
    }
    return RW_OK;
}

static rw_status take_step(toy *self, const toy_plan *plan, const rw_step *step)
{
    uint64_t sum = 0;
    int64_t gain;
    RWI_TRY(rw_options_integer(rw_run_options(self->run), "gain", &gain));
    RWI_TRY(read_batch(self, plan, step, &sum));
    for (size_t t = 0; t < self->tensor_count; t++) {
        rw_tensor gradient = self->tensors[t];
        uint32_t values[TOY_ELEMENTS], *weights = gradient.data;
        int64_t indices[TOY_ELEMENTS], count = rw_shard_local_count(gradient.shard);
        RWI_TRY(rw_shard_indices(gradient.shard, 0, indices, (size_t)count));
        for (int64_t i = 0; i < count; i++) {
            values[i] = (uint32_t)(sum * (uint64_t)(indices[i] + 1)) + 2 * weights[i];
            weights[i] += (uint32_t)gain * values[i];
        }
        gradient.data = values;
        RWI_TRY(rw_run_trace_gradients(self->run, &gradient, 1));
    }
    return plan->hook ? plan->hook(self, step->index + 1, plan->context) : RW_OK;
}

static rw_status train(toy *self, job *shared)
{
    toy_result *result = &shared->result;
    if (shared->plan.round_robin)
        RWI_TRY(rw_run_deal_round_robin(self->run));
    RWI_TRY(create_state(self));
    RWI_TRY(rw_run_set_dataset(self->run, shared->plan.data_size, shared->plan.data_salt + 1));
    uint64_t first_step = rw_run_progress(self->run)->step, steps_taken = 0, digest = 0;
    for (;; steps_taken++) {
        const rw_step *step;
        RWI_TRY(rw_run_begin_step(self->run, &step));
        if (!step)
            break;
        RWI_TRY(take_step(self, &shared->plan, step));
        RWI_TRY(rw_run_end_step(self->run));
    }
    if (!strstr(shared->plan.options, "--allow-drift"))
        RWI_TRY(rw_run_digest(self->run, "model/", &digest));
    const rw_progress *progress = rw_run_progress(self->run);
    result->progress[self->rank] = *progress;
    if (self->rank == 0) {
        snprintf(result->stop_text, sizeof result->stop_text, "%s",
                 progress->stop_text ? progress->stop_text : "");
        result->digest = digest;
        result->first_step = first_step;
        result->steps_taken = steps_taken;
        result->threads = rw_run_threads(self->run);
    }
    return RW_OK;
}

static rw_status run_rank(rw_comm *comm, void *context)
{
    job *shared = context;
    toy self = {.rank = rw_comm_rank(comm)};
    rw_options *options = NULL;
    rw_status status = toy_options(shared->plan.options, &options);
    if (status == RW_OK && shared->run_dir)
        status = rw_options_set(options, "run-dir", shared->run_dir);
    rw_run_setup setup = RW_RUN_SETUP_INIT;
    setup.comm = comm;
    setup.auto_resume = shared->plan.auto_resume;
    if (status == RW_OK)
        status = rw_run_open(options, &setup, &self.run);
    if (status == RW_OK && (status = train(&self, shared)) != RW_OK)
        rw_run_note_failure(self.run, rw_last_error());
    if (self.rank == 0)
        shared->result.exit_code = rw_run_exit_code(self.run);
    rw_run_close(self.run);
    rw_options_destroy(options);
    rw_shard_destroy(self.shards[0]);
    rw_shard_destroy(self.shards[1]);
    return status;
}

toy_result toy_run(toy_plan plan)
{
    plan.options = plan.options ? plan.options : "";
    plan.data_size = plan.data_size ? plan.data_size : TOY_SAMPLES;
    job shared = {.plan = plan, .run_dir = plan.name ? testing_path(plan.name) : NULL};
    shared.result.status =
        testing_run_ranks(RWI_MAX(plan.ranks, 1), run_rank, &shared, shared.result.outcomes);
    return shared.result;
}

toy_result toy_ok(toy_plan plan)
{
    toy_result result = toy_run(plan);
    assert_ok(result.status);
    return result;
}

const char *toy_saved_steps(const char *name)
{
    static char text[1024];
    uint64_t *steps;
    size_t count, length = 0;
    assert_ok(rw_checkpoint_list(testing_path(name), &steps, &count));
    text[0] = '\0';
    for (size_t i = 0; i < count && length < sizeof text; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%" PRIu64, i ? " " : "", steps[i]);
    rw_free(steps);
    return text;
}

const char *toy_read(const char *name, const char *file)
{
    static char *text;
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", testing_path(name), file);
    free(text);
    assert_ok(rwi_read_file(path, SIZE_MAX - 1, &text, NULL));
    return text;
}
