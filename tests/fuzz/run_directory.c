/* The files of a run directory. Checksums are put right, so that inputs reach the parsers behind them. */
#include "fuzz.h"

#include "checkpoint/checksum.h"
#include "checkpoint/manifest.h"
#include "data/blend.h"
#include "metrics/trace.h"

#include <rankwise/diff.h>
#include <rankwise/job.h>

#include <inttypes.h>
#include <stdio.h>

#define STEP "run/checkpoints/step-000000001/"
#define LARGEST_READ 4096

static void write_manifest(fuzz_text body, const char *files)
{
    char *text = fuzz_allocate(body.bytes + strlen(files) + 64);
    char *end = stpcpy(mempcpy(text, body.data, body.bytes), files);
    end += sprintf(end, RWI_SEAL_OPENING "%016" PRIx64 RWI_SEAL_CLOSING,
                   rwi_checksum(text, (size_t)(end - text)));
    fuzz_write(STEP "manifest.json", (fuzz_text){text, (size_t)(end - text)});
}

/* Returns whether it was small enough to read, and could be. */
static bool read_tensor(rw_checkpoint *checkpoint, const rw_saved_tensor *saved)
{
    rw_shard *shard;
    fuzz_expect(rw_shard_create_whole(saved->shape, saved->ndim, NULL, &shard) == RW_OK);
    size_t count = (size_t)rw_shard_local_count(shard);
    bool was_read = count <= LARGEST_READ;
    if (was_read) {
        rw_tensor tensor = {saved->name, saved->dtype, shard,
                            fuzz_allocate(count * rw_dtype_size(saved->dtype))};
        was_read = fuzz_accepts(rw_checkpoint_read(checkpoint, &tensor, 1));
    }
    rw_shard_destroy(shard);
    return was_read;
}

static bool read_step(bool *is_whole)
{
    rw_checkpoint *checkpoint;
    if (!fuzz_accepts(rw_checkpoint_open(fuzz_path("run"), 1, &checkpoint)))
        return *is_whole = false;
    *is_whole = fuzz_accepts(rw_checkpoint_verify(checkpoint));
    for (size_t i = 0; i < rw_checkpoint_tensor_count(checkpoint); i++)
        *is_whole &= read_tensor(checkpoint, rw_checkpoint_tensor_at(checkpoint, i));
    if (*is_whole)
        fuzz_accepts(rw_checkpoint_export(checkpoint, fuzz_path("export.safetensors"), NULL));
    rw_checkpoint_close(checkpoint);
    return true;
}

/* A manifest without its last line. */
FUZZ_TARGET(manifest)
{
    bool is_whole;
    fuzz_write(STEP "rank-00000.safetensors", (fuzz_text){"", 0});
    fuzz_write(STEP "manifest.json", input);
    fuzz_expect(!read_step(&is_whole) || strstr(input.data, RWI_SEAL_OPENING));
    write_manifest(input, "");
    return read_step(&is_whole);
}

/* A manifest up to its "files", and rank 0's safetensors header and data. */
FUZZ_TARGET(rank_file)
{
    fuzz_text manifest = fuzz_part(&input), header = fuzz_part(&input);
    uint64_t length = header.bytes;
    fuzz_text file = {NULL, sizeof length + header.bytes + input.bytes};
    file.data = fuzz_allocate(file.bytes);
    memcpy(mempcpy(mempcpy(file.data, &length, sizeof length), header.data, header.bytes), input.data,
           input.bytes);
    fuzz_write(STEP "rank-00000.safetensors", file);
    char files[256];
    snprintf(files, sizeof files,
             "\"files\": [{\"rank\": 0, \"name\": \"rank-00000.safetensors\", \"bytes\": %zu, "
             "\"header_checksum\": \"%016" PRIx64 "\"}],\n",
             file.bytes, rwi_checksum(file.data, sizeof length + header.bytes));
    write_manifest(manifest, files);
    bool is_whole;
    return read_step(&is_whole) && is_whole;
}

FUZZ_TARGET(lease)
{
    fuzz_write("held/lease/000000001.json", input);
    rw_lease_holder holder;
    fuzz_expect(rw_store_holder(fuzz_path("held"), &holder) == RW_OK);
    return holder.held && holder.pid > 0;
}

FUZZ_TARGET(run_record)
{
    const char *arguments[] = {
        "--micro-batch-size=2",        "--global-batch-size=8", "--train-iters=9", "--seed=1",
        "--rampup-batch-size=2,2,100", "--allow-change=seed"};
    rw_options *options;
    rw_run *run;
    rw_run_setup setup = RW_RUN_SETUP_INIT;
    fuzz_expect(rw_comm_create_single(&setup.comm) == RW_OK && rw_run_options_create(&options) == RW_OK);
    fuzz_expect(rw_options_parse(options, arguments, RWI_COUNT(arguments), RW_PARSE_NO_ENVIRONMENT) == RW_OK);
    fuzz_expect(rw_run_open(options, &setup, &run) == RW_OK);
    bool accepted = fuzz_accepts(rw_run_import_progress(run, input.data));
    const rw_step *step;
    char *json;
    if (fuzz_accepts(rw_run_begin_step(run, &step)) && step)
        fuzz_accepts(rw_run_end_step(run));
    fuzz_expect(rw_run_export_progress(run, &json) == RW_OK);
    fuzz_expect(rw_run_import_progress(run, json) == RW_OK);
    rw_free(json);
    rw_run_close(run);
    rw_options_destroy(options);
    rw_comm_destroy(setup.comm);
    return accepted;
}

/* Two traces. */
FUZZ_TARGET(trace)
{
    const char *path = fuzz_write("one/" RWI_TRACE_FILE, fuzz_part(&input));
    fuzz_write("other/" RWI_TRACE_FILE, input);
    rw_diff *diff;
    bool accepted = fuzz_accepts(rw_diff_runs(fuzz_path("one"), fuzz_path("other"), &diff)), is_empty;
    fuzz_expect(!accepted || (*diff->page && *diff->json));
    rw_diff_destroy(diff);
    fuzz_expect(rwi_trace_cut(path, 1, &is_empty) == RW_OK);
    return accepted;
}

FUZZ_TARGET(status)
{
    fuzz_write("ended/status.json", input);
    rw_job_status *status;
    if (!fuzz_accepts(rw_job_status_read(fuzz_path("ended"), &status)))
        return false;
    fuzz_expect(*status->page && *status->json);
    bool has_stepped = status->step > 0;
    rw_job_status_destroy(status);
    return has_stepped;
}

FUZZ_TARGET(run_data)
{
    fuzz_write("blended/data.json", input);
    rw_job_samples *samples;
    bool accepted = fuzz_accepts(rw_job_samples_read(fuzz_path("blended"), 70, NULL, &samples));
    rw_job_samples_destroy(samples);
    json_t *stored = json_loadb(input.data, input.bytes, 0, NULL);
    rw_blend *past, *wanted, *blend = NULL;
    const rw_source sources[] = {{.name = "code", .size = 30},
                                 {.name = "new", .size = 1000, .fingerprint = 1}};
    fuzz_expect(rw_blend_create(sources, RWI_COUNT(sources), NULL, 0, &wanted) == RW_OK);
    if (fuzz_accepts(rwi_blend_unpack(json_object_get(stored, "blend"), &past)) &&
        fuzz_accepts(rw_blend_continue(past, 600, wanted, true, &blend))) {
        rw_pick picks[100];
        fuzz_expect(rw_blend_read(blend, rw_key_from_seed(1), 550, picks, RWI_COUNT(picks)) == RW_OK);
    }
    rw_blend_destroy(blend);
    rw_blend_destroy(wanted);
    rw_blend_destroy(past);
    json_decref(stored);
    return accepted;
}
