/* The modules that work in memory. */
#include "scenario.h"

static rw_status describe_launch(const char *const *environment)
{
    MAKE(rw_launch, launch, rw_launch_discover(environment, &launch), rw_launch_destroy);
    observe_number((uint64_t)launch->rank);
    observe_number((uint64_t)launch->local_world_size);
    observe_text(launch->job_id);
    for (size_t i = 0; i < launch->evidence_count; i++)
        observe_text(launch->evidence[i].reason);
    size_t count;
    MAKE(rw_variable, variables, rw_launch_variables(launch, &variables, &count), rw_free);
    char *text;
    RWI_TRY(rw_env_format(variables, count, RW_ENV_EXPORT, &text));
    observe_and_free(text);
    return RW_OK;
}

static rw_status discover_launchers(rw_comm *unused)
{
    (void)unused;
    RWI_TRY(describe_launch((const char *[]){
        "SLURM_JOB_ID=7", "SLURM_STEP_ID=0", "SLURM_PROCID=5", "SLURM_NTASKS=8", "SLURM_LOCALID=1",
        "SLURM_NODEID=1", "SLURM_STEP_TASKS_PER_NODE=4(x2)", "SLURM_STEP_NODELIST=gpu[01-02]", NULL}));
    RWI_TRY(describe_launch((const char *[]){"SLURM_STEP_ID=0", "SLURM_PROCID=0", "SLURM_NTASKS=2",
                                             "TORCHELASTIC_RUN_ID=a job", "RANK=3", "WORLD_SIZE=4",
                                             "LOCAL_RANK=1", "MASTER_ADDR=head", NULL}));
    RWI_TRY(describe_launch((const char *[]){"SM_HOSTS=[\"algo-1.of.a.cluster.with.long.names\", \"algo-2\"]",
                                             "SM_CURRENT_HOST=algo-2", NULL}));
    size_t count;
    MAKE(char *, hosts, rw_hostlist_expand("login,rack[1-2]-node[01-09]", &hosts, &count), rw_free);
    observe_text(hosts[count - 1]);
    return RW_OK;
}

TEST(env)
{
    fail_each_allocation((scenario){.attempt = discover_launchers});
}

static rw_status observe_shard(const rw_shard *shard)
{
    MAKE(rw_shard, copy, rw_shard_copy(shard, &copy), rw_shard_destroy);
    int64_t indices[512];
    size_t count = (size_t)rw_shard_local_count(copy);
    RWI_TRY(rw_shard_indices(copy, 0, indices, count));
    observe(indices, count * sizeof *indices);
    return RW_OK;
}

static rw_status cut_tensors(rw_comm *unused)
{
    (void)unused;
    const int64_t shape[] = {24, 20};
    rw_placement placements[3];
    MAKE(rw_mesh, mesh, rw_mesh_parse("cp=2,dp=3,tp=2", &mesh), rw_mesh_destroy);
    RWI_TRY(rw_placements_parse(mesh, "Replicate, Shard(0), S1", placements));
    placements[0] = (rw_placement)RW_ZIGZAG_SHARD(1);
    placements[1] = (rw_placement)RW_STRIDED_SHARD(0, 4);
    MAKE(rw_shard, shard, rw_shard_create(mesh, 7, shape, 2, placements, 3, &shard), rw_shard_destroy);
    RWI_TRY(observe_shard(shard));
    const rw_dim_ranges dims[] = {{(rw_range[]){{9, 12}, {0, 2}}, 2}, {NULL, 0}};
    MAKE(rw_shard, rows, rw_shard_create_ranges(shape, 2, dims, NULL, &rows), rw_shard_destroy);
    RWI_TRY(observe_shard(rows));
    MAKE(rw_shard, flat, rw_shard_create_flat(shape, 2, (rw_range){5, 77}, NULL, &flat), rw_shard_destroy);
    RWI_TRY(observe_shard(flat));

    rw_megatron_options options = RW_MEGATRON_OPTIONS_INIT;
    options.tp = options.dp = options.pp = options.rank_offset = 2;
    const char *names[] = {"tp", "pp"};
    int ranks[8];
    MAKE(rw_mesh, megatron, rw_mesh_create_megatron(&options, &megatron), rw_mesh_destroy);
    RWI_TRY(rw_mesh_groups(megatron, names, 2, ranks, 8));
    observe(ranks, sizeof ranks);
    MAKE(rw_mesh, plane, rw_mesh_create_submesh(megatron, names, 2, 5, &plane), rw_mesh_destroy);
    observe_number((uint64_t)rw_mesh_rank_at(plane, 3));
    return RW_OK;
}

TEST(mesh)
{
    fail_each_allocation((scenario){.attempt = cut_tensors});
}

static rw_status seed_generator(void *state, rw_key key)
{
    *(rw_key *)state = key;
    return RW_OK;
}

static rw_status get_state(void *state, const void **out, size_t *bytes)
{
    *out = state;
    *bytes = sizeof(rw_key);
    return RW_OK;
}

static rw_status set_state(void *state, const void *in, size_t bytes)
{
    memcpy(state, in, bytes);
    return RW_OK;
}

static rw_status draw_from_streams(rw_comm *unused)
{
    (void)unused;
    static rw_key state;
    state = rw_key_from_seed(1);
    rw_generator generator = {&state, seed_generator, get_state, set_state};
    MAKE(rw_mesh, mesh, rw_mesh_parse("dp=2,tp=2", &mesh), rw_mesh_destroy);
    MAKE(rw_streams, streams, rw_streams_create(&generator, &streams), rw_streams_destroy);
    MAKE(rw_streams, restored, rw_streams_create(&generator, &restored), rw_streams_destroy);
    const char *name;
    RWI_TRY(rw_streams_seed(streams, 9, "a label of some length"));
    RWI_TRY(
        rw_streams_name(streams, mesh, 3, &(rw_stream_layout){.dims_mapping = (int[]){1}, .ndim = 1}, &name));
    RWI_TRY(rw_streams_add(streams, "by hand", state));
    RWI_TRY(rw_streams_enter(streams, name));
    RWI_TRY(rw_streams_leave(streams));
    MAKE(char, json, rw_streams_save(streams, &json), rw_free);
    observe_text(json);
    RWI_TRY(rw_streams_restore(restored, json));
    RWI_TRY(rw_streams_enter(restored, name));
    observe(&state, sizeof state);

    rw_key key;
    float values[6];
    RWI_TRY(rw_streams_next_key(restored, NULL, &key));
    RWI_TRY(rw_random_truncated_normal(key, NULL, 0, 1, -2, 2, RW_FLOAT32, values, sizeof values, NULL));
    observe(values, sizeof values);
    return RW_OK;
}

TEST(random_streams)
{
    fail_each_allocation((scenario){.attempt = draw_from_streams});
}

static rw_status grow_buffers(rw_comm *unused)
{
    (void)unused;
    MAKE(rw_scratch, scratch, rw_scratch_create(NULL, &scratch), rw_scratch_destroy);
    for (int request = 0; request < 30; request++) {
        char name[] = {(char)('a' + request % 20), '\0'};
        void *data;
        RWI_TRY(rw_scratch_get_flat(scratch, name, RW_INT8, request + 1, &data));
        memset(data, 0, (size_t)request + 1);
    }
    observe_number(rw_scratch_statistics(scratch).bytes);
    return RW_OK;
}

TEST(scratch)
{
    fail_each_allocation((scenario){.attempt = grow_buffers});
}

static rw_status read_batches(rw_comm *unused)
{
    (void)unused;
    rw_batch_options batches = RW_BATCH_OPTIONS_INIT;
    batches.micro_batch_size = 2;
    batches.step_schedule = "0:4 1.5K:8 2M:16";
    MAKE(rw_batch_calculator, calculator, rw_batch_calculator_create(&batches, 2, &calculator),
         rw_batch_calculator_destroy);
    RWI_TRY(rw_batch_calculator_update(calculator, 1500, true));
    observe_number((uint64_t)rw_batch_calculator_global_batch_size(calculator));
    MAKE(rw_schedule, schedule, rw_schedule_create(&batches, &schedule), rw_schedule_destroy);
    MAKE(rw_schedule, parsed, rw_schedule_parse(rw_schedule_text(schedule), &parsed), rw_schedule_destroy);
    observe_text(rw_schedule_text(parsed));

    rw_sampler_options options = RW_SAMPLER_OPTIONS_INIT;
    options.size = 100;
    uint64_t indices[20];
    size_t count;
    MAKE(rw_sampler, sampler, rw_sampler_create(parsed, &options, &sampler), rw_sampler_destroy);
    RWI_TRY(rw_sampler_read(sampler, indices, NULL, 20, &count));
    observe(indices, sizeof indices);
    return RW_OK;
}

static rw_status edit_a_blend(rw_comm *unused)
{
    (void)unused;
    const rw_source sources[] = {{.name = "web", .size = 9, .origin = "there"},
                                 {.name = "code", .size = 5},
                                 {.name = "math", .size = 7}};
    const rw_blend_stage stages[] = {{0, NULL}, {30, (double[]){1, 3}}};
    MAKE(rw_blend, past, rw_blend_create(sources, 2, stages, 2, &past), rw_blend_destroy);
    MAKE(rw_blend, wanted, rw_blend_create(sources + 1, 2, stages, 2, &wanted), rw_blend_destroy);
    MAKE(rw_blend, edited, rw_blend_continue(past, 10, wanted, true, &edited), rw_blend_destroy);
    MAKE(char, json, rw_blend_to_json(edited, &json), rw_free);
    MAKE(rw_blend, parsed, rw_blend_parse(json, &parsed), rw_blend_destroy);
    rw_pick picks[40];
    rw_source_use uses[3];
    RWI_TRY(rw_blend_read(parsed, rw_key_from_seed(1), 0, picks, RWI_COUNT(picks)));
    RWI_TRY(rw_blend_usage(parsed, 35, uses));
    observe(picks, sizeof picks);
    observe(uses, sizeof uses);
    return RW_OK;
}

TEST(data)
{
    fail_each_allocation((scenario){.attempt = edit_a_blend});
    fail_each_allocation((scenario){.attempt = read_batches});
}

static rw_status digest_replicas(rw_comm *comm, float *values)
{
    MAKE(rw_shard, shard, rw_shard_create_whole((int64_t[]){4}, 1, NULL, &shard), rw_shard_destroy);
    rw_tensor tensors[9];
    const char *names = "ABCDEFGHI";
    for (int i = 0; i < 9; i++)
        tensors[i] = (rw_tensor){names + i, RW_FLOAT32, shard, values + i};
    uint64_t total;
    RWI_TRY(rw_digest_tensors(comm, tensors, 9, NULL, &total));
    observe_number(total);
    values[0] += (float)rw_comm_rank(comm);
    rw_status status = rw_digest_tensors(comm, tensors, 9, NULL, &total);
    rank_expect(status != RW_OK);
    return status == RW_ERR_MISMATCH ? RW_OK : status;
}

static rw_status sum_and_gather(rw_comm *comm)
{
    static const float leaf[3000] = {1, 2, 3};
    float result[3000];
    int rank = rw_comm_rank(comm);
    MAKE(rw_comm, group, rw_comm_create_group(comm, (int[]){2, 0, 1}, 3, &group), rw_comm_destroy);
    MAKE(rw_blob, blobs, rw_comm_gather(group, "names", 1, "abc", (size_t)rank, &blobs), rw_free);
    observe_text(blobs ? blobs[0].data : "");
    MAKE(rw_tree_sum, sum, rw_tree_sum_create(comm, RW_FLOAT32, 3000, &sum), rw_tree_sum_destroy);
    RWI_TRY(rw_tree_sum_begin(sum, (rw_leaf_range){9, 3 * (int64_t)rank, 3}, result));
    for (int i = 0; i < 3; i++)
        RWI_TRY(rw_tree_sum_add(sum, RW_FLOAT32, leaf));
    RWI_TRY(rw_tree_sum_finish(sum));
    observe(result, sizeof result);
    MAKE(rw_tree_plan, plan, rw_tree_plan_create((int64_t[]){3, 3, 3}, 3, &plan), rw_free);
    return digest_replicas(comm, result);
}

TEST(comm)
{
    fail_each_allocation((scenario){.attempt = sum_and_gather, .ranks = 3});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(env),     cmocka_unit_test(mesh), cmocka_unit_test(random_streams),
        cmocka_unit_test(scratch), cmocka_unit_test(data), cmocka_unit_test(comm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
