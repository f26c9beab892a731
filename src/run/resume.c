/* Which step a run starts from: its own newest, or the one that --load names. */
#include "run/run.h"

#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/directory.h"
#include "checkpoint/reader.h"
#include "comm/comm.h"

#include <rankwise/env.h>

#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define OLDER_STEPS_NAMED 5

static bool same_directory(const char *one, const char *other)
{
    struct stat a, b;
    return one && other && stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* Megatron's scripts give --load and --save the same directory from the first start on. */
static const char *given_load(const rw_run *run)
{
    const char *load = run->settings.load;
    return same_directory(load, run->directory) ? NULL : load;
}

static rwi_path last_name(const char *path)
{
    rwi_path name = rwi_path_join(path, "%s", "");
    for (size_t end = strlen(name.text); end > 0 && name.text[end - 1] == '/';)
        name.text[--end] = '\0';
    memmove(name.text, basename(name.text), strlen(basename(name.text)) + 1);
    return name;
}

/* A record holds '?' for each byte past ASCII of a path that is not UTF-8. */
static bool is_spelt_alike(const char *recorded, const char *given)
{
    while (*given && (*recorded == *given || (*recorded == '?' && (unsigned char)*given > 0x7F))) {
        recorded++;
        given++;
    }
    return !*recorded && !*given;
}

/* It has 53 bits, so that any reader of JSON keeps it whole. */
static uint64_t digest_of(const rw_checkpoint *checkpoint)
{
    const rwi_manifest *manifest = &checkpoint->manifest;
    uint64_t digest = XXH3_64bits(manifest->info.metadata, strlen(manifest->info.metadata));
    for (size_t i = 0; i < manifest->file_count; i++)
        digest = XXH3_64bits_withSeed(&manifest->files[i].header_checksum, sizeof(uint64_t), digest);
    return digest >> 11;
}

/* A requeued job repeats its command line, by which time the path may have been pruned or moved. */
static rw_status has_obeyed(const rw_run *run, const char *load, bool *obeyed)
{
    const char *origin = run->loaded_from;
    *obeyed = origin && (is_spelt_alike(origin, load) || same_directory(origin, load));
    if (*obeyed || !origin)
        return RW_OK;
    rw_checkpoint *named = NULL;
    if (run->loaded_digest && rw_checkpoint_open(load, RW_NEWEST_STEP, &named) == RW_ERR_NOMEM)
        return RW_ERR_NOMEM;
    *obeyed = named
                  ? digest_of(named) == run->loaded_digest
                  : access(origin, F_OK) != 0 && is_spelt_alike(last_name(origin).text, last_name(load).text);
    rw_checkpoint_close(named);
    return RW_OK;
}

/* It need not exist any more. */
static bool is_own_step(const rw_run *run, const char *load)
{
    rwi_path path = rwi_path_join(load, "%s", "");
    return same_directory(dirname(path.text), rwi_steps_path(run->directory).text);
}

/* The run's own steps come first, so that no work is lost. That must not pass for obeying a new --load. */
static rw_status check_load(const rw_run *run, const char *load)
{
    bool obeyed, goes_back = is_own_step(run, load);
    RWI_TRY(has_obeyed(run, load, &obeyed));
    /* Whoever changes the plan and names an earlier step means to train from there again. */
    if (obeyed && goes_back && (run->length_changed || run->setup_changed)) {
        int64_t restarts;
        RWI_TRY(rw_env_int((const char *[]){"SLURM_RESTART_COUNT"}, 1, 0, &restarts));
        obeyed = restarts > 0;
    }
    if (!obeyed)
        return rwi_fail(
            RW_ERR_STATE,
            "--load names %s, but this run would resume from its own step %" PRIu64
            ". To start from what --load names, give a new --run-dir; to carry on from step %" PRIu64
            ", leave --load out",
            load, run->progress.step, run->progress.step);
    if (goes_back && rw_comm_rank(run->comm) == 0)
        rwi_log(RW_LOG_WARNING,
                "the run has trained on since --load %s, so it resumes from step %" PRIu64
                "; to go back again, give a new --run-dir",
                load, run->progress.step);
    return RW_OK;
}

static rw_status load_step(rw_run *run, rw_checkpoint *checkpoint, bool is_own)
{
    char *state_json = NULL;
    const char *path = rw_checkpoint_path(checkpoint);
    RWI_TRY(rwi_run_read_record(run, rw_checkpoint_get_info(checkpoint)->metadata, path, &state_json));
    const char *load = given_load(run);
    rw_status status = RW_OK;
    if (!is_own || same_directory(load, path))
        run->loaded_digest = digest_of(checkpoint);
    else if (load)
        status = check_load(run, load);
    /* Whoever starts a new run from one that finished early means to train on. */
    if (!is_own && run->finished_early) {
        run->finished_early = false;
        status = rwi_run_move_to(run, run->progress.step, run->progress.samples);
    }
    if (status == RW_OK)
        status = rwi_run_recall_frozen(run, checkpoint);
    if (status == RW_OK)
        status = run->state.load(run->state.context, checkpoint, state_json);
    free(state_json);
    return status;
}

static rw_status load_own_step(void *run, rw_checkpoint *checkpoint)
{
    return load_step(run, checkpoint, true);
}

/* Which step a new run starts from is the user's choice, so damage does not send it to an older one. */
static void name_older_steps(const char *path)
{
    char damage[RWI_MESSAGE_BYTES], older[RWI_MESSAGE_BYTES] = "";
    snprintf(damage, sizeof damage, "%s", rw_last_error());
    uint64_t *steps;
    size_t count, length = 0;
    if (rwi_list_steps_checked(path, RWI_STEP_COMMITTED | RWI_STEP_ORPHANED, &steps, &count) != RW_OK ||
        count < 2) {
        rwi_record("%s", damage);
    } else {
        for (size_t back = 1; back < count && back <= OLDER_STEPS_NAMED; back++)
            length += (size_t)snprintf(older + length, sizeof older - length, "%s%" PRIu64,
                                       back > 1 ? ", " : "", steps[count - 1 - back]);
        rwi_record("%s. Older steps: %s%s; to take one, give --load %s", damage, older,
                   count - 1 > OLDER_STEPS_NAMED ? " and more" : "",
                   rwi_step_path(path, steps[count - 2]).text);
    }
    free(steps);
}

/* Rank 0 picks the step, since the other run may still be saving. */
static rw_status load_from_another_run(rw_run *run, const char *path)
{
    const char *what = "reading --load";
    rw_checkpoint *checkpoint = NULL;
    rw_status status =
        rw_comm_rank(run->comm) == 0 ? rw_checkpoint_open(path, RW_NEWEST_STEP, &checkpoint) : RW_OK;
    uint64_t step = checkpoint ? rw_checkpoint_get_info(checkpoint)->step : 0;
    status = rw_comm_agree(run->comm, what, status);
    if (status == RW_OK)
        status = rw_comm_broadcast(run->comm, what, 0, &step, sizeof step);
    if (status == RW_OK) {
        rw_status local = checkpoint ? RW_OK : rw_checkpoint_open(path, step, &checkpoint);
        status = rw_comm_agree(run->comm, what, local == RW_OK ? load_step(run, checkpoint, false) : local);
    }
    rw_checkpoint_close(checkpoint);
    if (status == RW_ERR_FORMAT)
        name_older_steps(path);
    return status;
}

rw_status rwi_run_resume(rw_run *run)
{
    rw_checkpoint *checkpoint = NULL;
    if (run->store)
        RWI_TRY(rw_store_resume(run->store, load_own_step, run, &checkpoint));
    run->progress.saved = checkpoint != NULL;
    rw_checkpoint_close(checkpoint);

    const char *load = given_load(run);
    if (!run->progress.saved && load)
        RWI_TRY(load_from_another_run(run, load));
    if (!load)
        return RW_OK;
    free(run->loaded_from);
    run->loaded_from = rwi_strdup(load);
    return run->loaded_from ? RW_OK : rwi_comm_break(run->comm, RW_ERR_NOMEM);
}
