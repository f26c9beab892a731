/* rankwise-train: trains a small language model to the same bits on any number of ranks.
 *
 * Read it from main() upward. Nothing here depends on which rank does what: initial weights are parts of
 * global tensors, samples and dropout follow from positions in the run, and every sum has a fixed order. */
#include "check.h"
#include "mixture.h"
#include "model.h"
#include "optimizer.h"

#include <cblas.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define USAGE                                                                                                \
    "usage: rankwise-train --data TEXT --run-dir DIR --train-iters N --global-batch-size G\n"                \
    "                      --micro-batch-size M [OPTIONS]\n\n"                                               \
    "Trains a small language model, alone or under mpirun, and resumes by itself.\n"                         \
    "Its data are texts, or token files from rankwise tokenize; --data-path blends several.\n"               \
    "The thresholds of --step-batch-size-schedule always count tokens here, so it needs --seq-length.\n"     \
    "Exits 0 when finished, 75 when stopped early and saved, and 1 on failure."

#define RESULTS RW_OPTION_CHANGES_RESULTS

/* clang-format off */
static const rw_option own_options[] = {
    {"hidden-size", RW_OPTION_INTEGER, "64", "The model's width.",
     .group = "Model", .marks = RESULTS, .min = "16", .max = "16384"},
    {"num-layers", RW_OPTION_INTEGER, "2", "Residual blocks.", .marks = RESULTS, .min = "1", .max = "1000"},
    {"hidden-dropout", RW_OPTION_REAL, "0.1", "The chance of dropping a unit.", .marks = RESULTS, .min = "0", .below = "1"},
    {"lr", RW_OPTION_REAL, "0.01", "The learning rate at its peak.", .marks = RESULTS, .above = "0"},
    {"lr-warmup-iters", RW_OPTION_INTEGER, "20", "Steps to that peak.", .marks = RESULTS, .min = "1"},
    {"weight-decay", RW_OPTION_REAL, "0.01", "AdamW's weight decay.", .marks = RESULTS, .min = "0"},
    {"clip-grad", RW_OPTION_REAL, "1", "The largest gradient norm; 0 for any.", .marks = RESULTS, .min = "0"},
};

static const char *const own_defaults[][2] = {
    {"seq-length", "32"}, {"log-interval", "10"}, {"exit-signal-handler", "true"}, {"bind", "exclusive"},
};
/* clang-format on */

typedef struct tensor_name {
    char text[80];
} tensor_name;

typedef struct trainer {
    rw_comm *comm;
    rw_options *options;
    rw_run *run;
    rw_data_list *data_list;
    mixture data;
    model network;
    optimizer adamw;
    rw_tree_sum *gradient_sum;
    rw_tensor *state;
    tensor_name *state_names;
    size_t state_count;
    rw_tensor *gradients;
    rw_timer *compute_timer, *sum_timer, *update_timer;
    bool prints;
} trainer;

static rw_status read_options(trainer *self, int argc, char **argv)
{
    TRY(rw_run_options_create(&self->options));
    TRY(rw_data_options_declare(self->options));
    TRY(RW_OPTIONS_DECLARE(self->options, own_options));
    for (size_t i = 0; i < sizeof own_defaults / sizeof *own_defaults; i++)
        TRY(rw_options_set_default(self->options, own_defaults[i][0], own_defaults[i][1]));
    TRY(rw_options_parse(self->options, (const char *const *)argv + 1, (size_t)argc - 1, 0));
    if (rw_options_wants_help(self->options))
        return RW_OK;
    TRY(rw_options_check(self->options));
    TRY(rw_data_list_create(self->options, &self->data_list));

    int64_t stages;
    TRY(rw_options_integer(self->options, "pipeline-model-parallel-size", &stages));
    if (stages > 1)
        FAIL(RW_ERR_INVALID, "--pipeline-model-parallel-size is %" PRId64 ", but this model has one stage",
             stages);
    if (!rw_options_source(self->options, "train-iters") &&
        !rw_options_source(self->options, "train-samples"))
        FAIL(RW_ERR_INVALID, "the run has no length; give --train-iters or --train-samples");
    /* To other programs a schedule with no --seq-length counts samples, and our default would change that. */
    if (rw_options_source(self->options, "step-batch-size-schedule") &&
        rw_options_source(self->options, "seq-length") == RW_SOURCE_DEFAULT)
        FAIL(RW_ERR_INVALID,
             "--step-batch-size-schedule counts tokens here, never samples; give --seq-length too, "
             "and multiply a threshold in samples by it");
    return RW_OK;
}

static rw_status build_model(trainer *self)
{
    int64_t multiple;
    model_config shape;
    optimizer_config rule;
    TRY(rw_options_integer(self->options, "make-vocab-size-divisible-by", &multiple));
    TRY(rw_options_integer(self->options, "hidden-size", &shape.width));
    TRY(rw_options_integer(self->options, "num-layers", &shape.layers));
    TRY(rw_options_integer(self->options, "micro-batch-size", &shape.samples));
    TRY(rw_options_integer(self->options, "seq-length", &shape.seq_length));
    TRY(rw_options_real(self->options, "hidden-dropout", &shape.dropout));
    TRY(rw_options_real(self->options, "lr", &rule.learning_rate));
    TRY(rw_options_integer(self->options, "lr-warmup-iters", &rule.warmup_steps));
    TRY(rw_options_real(self->options, "weight-decay", &rule.weight_decay));
    TRY(rw_options_real(self->options, "clip-grad", &rule.max_norm));

    rw_run *run = self->run;
    TRY(mixture_open(&self->data, self->data_list, rw_run_tokenizer(run), (size_t)shape.seq_length));
    /* The vocabulary is not cut across ranks, so its padding does not follow their number. */
    TRY(rw_padded_vocab_size(self->data.vocab_size, multiple, 1, &shape.vocab_size));
    TRY(model_create(&self->network, shape, rw_run_mesh(run), rw_comm_rank(self->comm), rw_run_tp_comm(run),
                     rw_key_fold_name(rw_run_key(run), "init")));
    TRY(optimizer_create(&self->adamw, rule, &self->network, rw_run_tp_comm(run)));

    TRY(rw_timers_get(rw_run_timers(run), "forward-backward", 1, &self->compute_timer));
    TRY(rw_timers_get(rw_run_timers(run), "tree-sum", 1, &self->sum_timer));
    TRY(rw_timers_get(rw_run_timers(run), "optimizer", 1, &self->update_timer));
    /* The loss rides behind the gradient, so it too is the same on every layout. */
    return rw_run_create_sum(run, RW_FLOAT32, self->network.weight_count + 1, &self->gradient_sum);
}

/* Names the weights and AdamW's two moments, which is all that a resume needs. */
static rw_status list_state(trainer *self)
{
    const char *prefixes[] = {"model/", "optimizer/mean/", "optimizer/mean_square/"};
    float *arrays[] = {self->network.weights, self->adamw.mean, self->adamw.mean_square};
    size_t parameter_count = self->network.parameter_count;
    self->state_count = 3 * parameter_count;
    self->state = calloc(self->state_count, sizeof *self->state);
    self->state_names = calloc(self->state_count, sizeof *self->state_names);
    self->gradients = calloc(parameter_count, sizeof *self->gradients);
    if (!self->state || !self->state_names || !self->gradients)
        FAIL(RW_ERR_NOMEM, "out of memory");
    for (size_t i = 0; i < self->state_count; i++) {
        const parameter *p = &self->network.parameters[i % parameter_count];
        char *name = self->state_names[i].text;
        snprintf(name, sizeof(tensor_name), "%s%s", prefixes[i / parameter_count], p->name);
        self->state[i] = (rw_tensor){name, RW_FLOAT32, p->shard, arrays[i / parameter_count] + p->offset};
    }
    return RW_OK;
}

/* Gives the loss and the gradient of one micro-batch, from the position of its first sample in the run. */
static rw_status differentiate(trainer *self, const rw_batch *batch, uint64_t position, float *gradient)
{
    rw_key key = rw_run_key(self->run);
    int64_t seq_length = self->network.config.seq_length;
    void *tokens;
    TRY(rw_scratch_get_flat(rw_run_scratch(self->run), "tokens", RW_INT32,
                            batch->micro_batch_size * (seq_length + 1), &tokens));
    for (int64_t i = 0; i < batch->micro_batch_size; i++) {
        rw_pick pick;
        TRY(rw_blend_read(rw_run_blend(self->run), key, position + (uint64_t)i, &pick, 1));
        TRY(corpus_read(&self->data.corpora[pick.source], pick.index,
                        (int32_t *)tokens + i * (seq_length + 1)));
    }
    TRY(rw_run_trace_samples(self->run, position, tokens,
                             (size_t)(batch->micro_batch_size * (seq_length + 1)) * sizeof(int32_t)));
    double loss;
    float scale = 1 / ((float)batch->batch_size * (float)seq_length);
    TRY(model_differentiate(&self->network, tokens, rw_microbatch_key(key, position), scale, &loss,
                            gradient));
    gradient[self->network.weight_count] = (float)loss;
    return RW_OK;
}

/* Gives `rankwise diff` the step's results. */
static rw_status trace_results(trainer *self, float *gradient, double loss)
{
    for (size_t i = 0; i < self->network.parameter_count; i++) {
        const parameter *p = &self->network.parameters[i];
        self->gradients[i] = (rw_tensor){p->name, RW_FLOAT32, p->shard, gradient + p->offset};
    }
    TRY(rw_run_trace_gradients(self->run, self->gradients, self->network.parameter_count));
    return rw_run_trace_loss(self->run, RW_WHOLE_STEP, loss);
}

static rw_status take_step(trainer *self, const rw_step *step, double *loss, double *norm)
{
    const rw_batch *batch = &step->batch;
    int64_t elements = (int64_t)self->network.weight_count + 1;
    void *leaf, *gradient;
    TRY(rw_scratch_get_flat(rw_run_scratch(self->run), "micro-batch gradient", RW_FLOAT32, elements, &leaf));
    TRY(rw_scratch_get_flat(rw_run_scratch(self->run), "gradient", RW_FLOAT32, elements, &gradient));

    TRY(rw_timer_start(self->compute_timer));
    rw_leaf_range leaves = {batch->microbatch_count, batch->local_first, batch->local_count};
    TRY(rw_tree_sum_begin(self->gradient_sum, leaves, gradient));
    for (int64_t own = 0; own < leaves.count; own++) {
        int64_t number = leaves.first + own * step->local_stride;
        TRY(differentiate(self, batch, batch->position + (uint64_t)(number * batch->micro_batch_size), leaf));
        TRY(rw_tree_sum_add(self->gradient_sum, RW_FLOAT32, leaf));
    }
    TRY(rw_timer_stop(self->compute_timer));

    TRY(rw_timer_start(self->sum_timer));
    TRY(rw_tree_sum_finish(self->gradient_sum));
    TRY(rw_timer_stop(self->sum_timer));
    *loss = ((const float *)gradient)[elements - 1];
    TRY(trace_results(self, gradient, *loss));

    TRY(rw_timer_start(self->update_timer));
    TRY(optimizer_step(&self->adamw, &self->network, gradient, step->index, norm));
    return rw_timer_stop(self->update_timer);
}

static rw_status report_step(trainer *self, const rw_step *step, double loss, double norm)
{
    TRY(rw_run_log_scalar(self->run, "loss", loss));
    TRY(rw_run_log_scalar(self->run, "gradient norm", norm));
    TRY(rw_run_log_scalar(self->run, "batch size", (double)step->batch.batch_size));
    if (!step->logs)
        return RW_OK;
    char *times;
    TRY(rw_run_report_timers(self->run, &times));
    if (self->prints)
        printf("step %" PRIu64 "/%" PRIu64 "  loss %.4f  gradient norm %.3f\n%s%s", step->index + 1,
               rw_run_progress(self->run)->total_steps, loss, norm, times, *times ? "\n" : "");
    rw_free(times);
    return RW_OK;
}

static rw_status report_start(trainer *self)
{
    const char *kernel, *advice = rw_run_thread_advice(self->run);
    TRY(rw_kernel_current(&kernel));
    if (!self->prints)
        return RW_OK;
    printf("%" PRIu64 " samples; ranks: %d data-parallel x %d tensor-parallel (%s); %s kernels\n",
           self->data.sample_count, rw_comm_size(rw_run_dp_comm(self->run)),
           rw_comm_size(rw_run_tp_comm(self->run)), rw_comm_name(self->comm), kernel);
    if (advice)
        puts(advice);
    if (rw_run_progress(self->run)->resumed)
        printf("resumed after step %" PRIu64 "\n", rw_run_progress(self->run)->step);
    return RW_OK;
}

static rw_status report_end(trainer *self)
{
    const rw_progress *progress = rw_run_progress(self->run);
    uint64_t digest;
    TRY(rw_run_digest(self->run, "model/", &digest));
    if (self->prints && progress->finished)
        printf("weights digest: %016" PRIx64 "\n", digest);
    else if (self->prints)
        printf("stopped after step %" PRIu64 " by %s; %s\n", progress->step, progress->stop_text,
               progress->saved ? "saved, so run it again to resume"
                               : "not saved, since there is no --run-dir");
    return RW_OK;
}

static rw_status train(trainer *self)
{
    rw_run_setup setup = RW_RUN_SETUP_INIT;
    setup.comm = self->comm;
    TRY(rw_run_open(self->options, &setup, &self->run));
    /* Work that is one rank's own may fail on that rank alone; agreeing tells the others. */
    TRY(rw_comm_agree(self->comm, "building the model", build_model(self)));
    TRY(rw_comm_agree(self->comm, "listing the state", list_state(self)));
    TRY(rw_run_attach(self->run, self->state, self->state_count));
    TRY(rw_run_set_blend(self->run, self->data.blend));
    openblas_set_num_threads(rw_run_threads(self->run));
    TRY(rw_run_set_platform(self->run, "BLAS", openblas_get_config()));
    TRY(rw_run_set_platform(self->run, "BLAS kernels", openblas_get_corename()));
    TRY(report_start(self));

    for (;;) {
        const rw_step *step;
        TRY(rw_run_begin_step(self->run, &step));
        if (!step)
            return report_end(self);
        double loss, norm;
        TRY(take_step(self, step, &loss, &norm));
        TRY(report_step(self, step, loss, norm));
        TRY(rw_run_end_step(self->run));
    }
}

/* The options come first, since --timeout bounds the joining too. The ranks then agree on a mistake in them.
 */
static rw_status join_ranks(trainer *self, rw_status reading)
{
    char mistake[1024];
    snprintf(mistake, sizeof mistake, "%s", rw_last_error());
    rw_comm_options joining = RW_COMM_OPTIONS_INIT;
    double timeout_s = 0;
    if (self->options && rw_options_real(self->options, "timeout", &timeout_s) == RW_OK)
        joining.timeout_ms = (int64_t)ceil(timeout_s * 1000);
    TRY(rw_comm_create(&joining, &self->comm));
    self->prints = rw_comm_rank(self->comm) == 0;
    if (reading != RW_OK)
        rw_set_error(reading, mistake);
    return rw_comm_agree(self->comm, "reading the options", reading);
}

static rw_status print_help(const trainer *self)
{
    char *help;
    TRY(rw_options_help(self->options, USAGE, &help));
    if (self->prints)
        fputs(help, stdout);
    rw_free(help);
    return RW_OK;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    rw_log_set_sink(RW_LOG_WARNING, NULL, NULL);
    trainer self = {0};
    rw_status status = join_ranks(&self, read_options(&self, argc, argv));
    if (status == RW_OK)
        status = rw_options_wants_help(self.options) ? print_help(&self) : train(&self);
    if (status != RW_OK)
        rw_run_note_failure(self.run, rw_last_error());
    if (status != RW_OK && rw_comm_give_up(self.comm))
        fprintf(stderr, "rankwise-train: %s\n", rw_last_error());
    int exit_code = status == RW_OK && !self.run ? EXIT_SUCCESS : rw_run_exit_code(self.run);

    rw_tree_sum_destroy(self.gradient_sum);
    optimizer_destroy(&self.adamw);
    model_destroy(&self.network);
    mixture_close(&self.data);
    rw_data_list_destroy(self.data_list);
    rw_run_close(self.run);
    free(self.state);
    free(self.state_names);
    free(self.gradients);
    rw_options_destroy(self.options);
    rw_comm_destroy(self.comm);
    return exit_code;
}
