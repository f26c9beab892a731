/* Building the schedule, timers, scratch buffers, tokenizer and TensorBoard writer from the options. */
#include "run/run.h"

#include "base/memory.h"
#include "checkpoint/directory.h"
#include "run/files.h"

#include <stdlib.h>
#include <string.h>

static rw_status create_schedule(const rwi_run_settings *settings, rw_schedule **out)
{
    rw_batch_options batches = RW_BATCH_OPTIONS_INIT;
    batches.micro_batch_size = settings->micro_batch_size;
    batches.global_batch_size = settings->global_batch_size;
    batches.step_schedule = settings->step_batch_size_schedule;
    batches.seq_length = batches.step_schedule ? settings->seq_length : 0;
    batches.decrease_if_needed = settings->decrease_batch_size_if_needed;
    const int64_t *rampup = settings->rampup_batch_size;
    if (settings->rampup_count == 3) {
        batches.rampup_start = rampup[0];
        batches.rampup_increment = rampup[1];
        batches.rampup_samples = rampup[2];
    }
    return rw_schedule_create(&batches, out);
}

/* Leaves `*joined` NULL if there are none. The caller frees it whatever the outcome. */
static rw_status join_special_tokens(const rw_options *options, char **joined)
{
    const char *const *tokens = NULL;
    size_t count = 0;
    RWI_TRY(rw_options_texts(options, "tiktoken-special-tokens", &tokens, &count));
    for (size_t i = 0; i < count; i++) {
        char *longer = rwi_format("%s %s", i ? *joined : "", tokens[i]);
        free(*joined);
        if (!(*joined = longer))
            return RW_ERR_NOMEM;
    }
    return RW_OK;
}

rw_status rw_run_tokenizer_create(const rw_options *options, rw_tokenizer **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(options);
    rwi_run_settings settings;
    RWI_TRY(rwi_run_read_settings(options, &settings));
    rw_tokenizer_options chosen = RW_TOKENIZER_OPTIONS_INIT;
    chosen.type = settings.tokenizer_type;
    chosen.vocab_file = settings.vocab_file;
    chosen.merge_file = settings.merge_file;
    chosen.extra_ids = (int32_t)settings.vocab_extra_ids;
    chosen.vocab_size = (int32_t)settings.vocab_size;
    chosen.pattern = settings.tiktoken_pattern;
    chosen.special_token_count = (int32_t)settings.tiktoken_num_special_tokens;
    if (!chosen.type && !chosen.vocab_file && !chosen.merge_file)
        return RW_OK;
    if (!chosen.type && chosen.merge_file)
        chosen.type = "GPT2BPETokenizer";
    if (!chosen.type && strcmp(basename(chosen.vocab_file), "tokenizer.json") == 0)
        chosen.type = "HuggingFaceTokenizer";
    if (!chosen.type)
        return rwi_fail(
            RW_ERR_INVALID,
            "--vocab-file %s does not tell which tokenizer it is for; give --tokenizer-type, such as "
            "BertWordPieceLowerCase, or --merge-file",
            chosen.vocab_file);
    char *special_tokens = NULL;
    rw_status status = join_special_tokens(options, &special_tokens);
    chosen.special_tokens = special_tokens;
    if (status == RW_OK)
        status = rw_tokenizer_create(&chosen, out);
    free(special_tokens);
    return status;
}

rw_status rw_run_rebuild_tokenizer(rw_run *run)
{
    RWI_REQUIRE(run);
    rw_tokenizer *rebuilt;
    RWI_TRY(rw_run_tokenizer_create(run->options, &rebuilt));
    rw_tokenizer_destroy(run->tokenizer);
    run->tokenizer = rebuilt;
    return RW_OK;
}

rw_status rw_run_padded_vocab_size(const rw_run *run, int64_t vocab_size, int64_t *out)
{
    RWI_REQUIRE(run);
    return rw_padded_vocab_size(vocab_size, run->settings.make_vocab_size_divisible_by,
                                rw_comm_size(run->tp_comm), out);
}

rw_status rwi_run_start_services(rw_run *run, const rw_run_setup *setup)
{
    RWI_TRY(create_schedule(&run->settings, &run->schedule));

    rw_timers_options timers = RW_TIMERS_OPTIONS_INIT;
    timers.comm = run->comm;
    timers.level = (int)run->settings.timing_log_level;
    timers.skip_level_1_barriers = !run->settings.barrier_with_level_1_timing;
    RWI_TRY(rw_timers_create(&timers, &run->timers));

    rw_scratch_options scratch = RW_SCRATCH_OPTIONS_INIT;
    scratch.allocator = setup->allocator;
    RWI_TRY(rw_scratch_create(&scratch, &run->scratch));
    return setup->skip_tokenizer ? RW_OK : rw_run_rebuild_tokenizer(run);
}

rw_status rwi_run_start_tensorboard(rw_run *run)
{
    const char *chosen = run->settings.tensorboard_dir;
    if (!chosen && !run->store)
        return RW_OK;
    /* Absolute, since the program may change its own directory. What is no path is for the writer to refuse.
     */
    rwi_path resolved;
    if (chosen && *chosen) {
        RWI_TRY(rwi_path_absolute(chosen, &resolved));
        chosen = resolved.text;
    }
    rw_tensorboard_options options = RW_TENSORBOARD_OPTIONS_INIT;
    options.comm = run->comm;
    options.queue_size = (int)run->settings.tensorboard_queue_size;
    rwi_run_path usual;
    if (!chosen) {
        usual = rwi_run_file(run->directory, "tensorboard");
        chosen = usual.text;
    }
    RWI_TRY(rw_tensorboard_create(chosen, &options, &run->tensorboard));
    return rw_comm_size(run->comm) > 1 ? rwi_tensorboard_add_relay(run->tensorboard, chosen, &run->relay)
                                       : RW_OK;
}
