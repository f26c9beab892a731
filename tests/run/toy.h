/* A tiny program over the run handle, for tests with threads as ranks. Its arithmetic is in integers, so that
 * it is the same on every layout without a tree sum. */
#ifndef TESTS_RUN_TOY_H
#define TESTS_RUN_TOY_H

#include "ranks.h"
#include "testing.h"

#include "base/error.h"

#include <rankwise/rankwise.h>

#define TOY_MAX_RANKS 8
#define TOY_ELEMENTS 24
#define TOY_SAMPLES 50

/* One rank. "model/whole" is replicated and "model/cut" is cut along tp. With pipeline stages, the first
 * holds the one and the last the other. */
typedef struct toy {
    rw_run *run;
    int rank;
    uint32_t whole[TOY_ELEMENTS], cut[TOY_ELEMENTS];
    rw_shard *shards[2];
    rw_tensor tensors[2];
    size_t tensor_count;
} toy;

/* What to run. Every field may be left out. */
typedef struct toy_plan {
    const char *name;    /* Of the run directory, under testing_path(). NULL for none. */
    const char *options; /* Words, after defaults of 12 steps of 6 samples. */
    int ranks;           /* 0 is 1. */
    uint64_t data_salt;  /* Changes what the samples hold, and the fingerprint. */
    uint64_t data_size;  /* 0 is TOY_SAMPLES. */
    bool hides_contents, round_robin;
    const rw_auto_resume *auto_resume;
    /* Runs on each rank just before the step numbered `step`, from 1, ends. */
    rw_status (*hook)(toy *self, uint64_t step, void *context);
    void *context;
} toy_plan;

typedef struct toy_result {
    rw_status status;
    testing_outcome outcomes[TOY_MAX_RANKS];
    rw_progress progress[TOY_MAX_RANKS];
    char stop_text[192];
    uint64_t digest, first_step, steps_taken;
    int threads, exit_code;
} toy_result;

/* The lowest failed rank's message is then rw_last_error(). */
toy_result toy_run(toy_plan plan);

/* Likewise, and fails the test unless it succeeds. */
toy_result toy_ok(toy_plan plan);

/* The run's options, from words with spaces between them. */
rw_status toy_options(const char *words, rw_options **out);

/* The committed steps, such as "4 8 12". Valid until the next call. */
const char *toy_saved_steps(const char *name);

/* A file of the run directory. Valid until the next call. */
const char *toy_read(const char *name, const char *file);

#endif
