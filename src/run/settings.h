/* The run's own options, as fields. */
#ifndef RWI_RUN_SETTINGS_H
#define RWI_RUN_SETTINGS_H

#include <rankwise/options.h>

/* Each field is named after its option. With a wrong name or type, no run opens. */
/* clang-format off */
#define RWI_RUN_SETTINGS(FLAG, INTEGER, REAL, TEXT) \
    INTEGER(train_iters) INTEGER(train_samples) INTEGER(threads) TEXT(sum_order) \
    INTEGER(micro_batch_size) INTEGER(global_batch_size) INTEGER(seq_length) \
    TEXT(step_batch_size_schedule) FLAG(decrease_batch_size_if_needed) \
    INTEGER(tensor_model_parallel_size) INTEGER(pipeline_model_parallel_size) TEXT(bind) \
    REAL(timeout) FLAG(watchdog) REAL(watchdog_timeout) \
    TEXT(run_dir) TEXT(load) INTEGER(save_interval) REAL(save_interval_in_mins) \
    INTEGER(keep_last) INTEGER(keep_every) FLAG(async_save) FLAG(save_frozen) \
    FLAG(exit_signal_handler) INTEGER(exit_interval) REAL(exit_duration_in_mins) \
    FLAG(exit_before_time_limit) REAL(end_time) REAL(exit_margin) \
    FLAG(adlr_autoresume) INTEGER(adlr_autoresume_interval) INTEGER(max_restarts_without_progress) \
    FLAG(trace) INTEGER(trace_interval) FLAG(allow_drift) \
    INTEGER(log_interval) TEXT(tensorboard_dir) INTEGER(tensorboard_queue_size) \
    INTEGER(tensorboard_log_interval) FLAG(log_timers_to_tensorboard) \
    INTEGER(timing_log_level) TEXT(timing_log_option) FLAG(barrier_with_level_1_timing) \
    FLAG(log_straggler) INTEGER(straggler_minmax_count) \
    TEXT(tokenizer_type) TEXT(vocab_file) TEXT(merge_file) INTEGER(vocab_size) INTEGER(vocab_extra_ids) \
    TEXT(tiktoken_pattern) INTEGER(tiktoken_num_special_tokens) INTEGER(make_vocab_size_divisible_by)
/* clang-format on */

#define RWI_FLAG_FIELD(name) bool name;
#define RWI_INTEGER_FIELD(name) int64_t name;
#define RWI_REAL_FIELD(name) double name;
#define RWI_TEXT_FIELD(name) const char *name;

/* An option that is unset is 0 or NULL, but for the run's two lengths, which are then -1. The pointers are
 * into the options, so read again after each change to those. */
typedef struct rwi_run_settings {
    RWI_RUN_SETTINGS(RWI_FLAG_FIELD, RWI_INTEGER_FIELD, RWI_REAL_FIELD, RWI_TEXT_FIELD)
    uint64_t seed;
    const int64_t *skip_steps, *rampup_batch_size;
    const char *const *allow_change, *const *exit_signal;
    size_t skip_step_count, rampup_count, allow_change_count, exit_signal_count;
} rwi_run_settings;

RW_NODISCARD rw_status rwi_run_read_settings(const rw_options *options, rwi_run_settings *out);

/* Whether the option is one of the run's own. */
bool rwi_run_declares(const char *name);

#endif
