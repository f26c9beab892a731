/** @file
 *  One process-wide run, behind the getters of Megatron-LM's global variables.
 *
 *  Before rw_globals_open(), and after rw_globals_close(), each of these is RW_ERR_STATE. Open and close it
 *  while no other thread is using it. */
#ifndef RANKWISE_GLOBALS_H
#define RANKWISE_GLOBALS_H

#include <rankwise/run.h>

#ifdef __cplusplus
extern "C" {
#endif

/** rw_run_open() for the process-wide run. RW_ERR_STATE if it is open already. Collective. */
RW_API RW_NODISCARD rw_status rw_globals_open(const rw_options *options, const rw_run_setup *setup);

/** rw_run_close(), after which it can be opened again. */
RW_API void rw_globals_close(void);

RW_API RW_NODISCARD rw_status rw_globals_run(rw_run **out);
RW_API RW_NODISCARD rw_status rw_globals_args(const rw_options **out);
RW_API RW_NODISCARD rw_status rw_globals_set_args(const rw_options *options);

/** This rank's micro-batches in the current step. */
RW_API RW_NODISCARD rw_status rw_globals_num_microbatches(int64_t *out);
RW_API RW_NODISCARD rw_status rw_globals_current_global_batch_size(int64_t *out);
RW_API RW_NODISCARD rw_status rw_globals_update_num_microbatches(uint64_t consumed_samples,
                                                                 bool consistency_check);

RW_API RW_NODISCARD rw_status rw_globals_timers(rw_timers **out);
RW_API RW_NODISCARD rw_status rw_globals_memory_buffer(rw_scratch **out);

/** NULL, with no error, on a rank that does not write. */
RW_API RW_NODISCARD rw_status rw_globals_tensorboard_writer(rw_tensorboard **out);

/** NULL, with no error, without --adlr-autoresume. */
RW_API RW_NODISCARD rw_status rw_globals_adlr_autoresume(const rw_auto_resume **out);

/** These two are RW_ERR_STATE, naming the option, if the options did not ask for one. */
RW_API RW_NODISCARD rw_status rw_globals_tokenizer(const rw_tokenizer **out);
RW_API RW_NODISCARD rw_status rw_globals_signal_handler(const rw_signals **out);

RW_API RW_NODISCARD rw_status rw_globals_rebuild_tokenizer(const rw_tokenizer **out);

#ifdef __cplusplus
}
#endif

#endif
