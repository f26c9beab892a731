/* What users type, and its saved forms. */
#include "fuzz.h"

static bool cut_tensor(const rw_mesh *mesh, const char *text)
{
    int axes = rw_mesh_axis_count(mesh);
    rw_placement *placements = fuzz_allocate((size_t)axes * sizeof *placements);
    rw_shard *shard;
    if (!fuzz_accepts(rw_placements_parse(mesh, text, placements)) ||
        !fuzz_accepts(rw_shard_create(mesh, rw_mesh_size(mesh) / 2, (int64_t[]){12, 7, 8}, 3, placements,
                                      axes, &shard)))
        return false;
    int64_t indices[12 * 7 * 8], count = rw_shard_local_count(shard);
    fuzz_expect(count <= (int64_t)RWI_COUNT(indices) &&
                rw_shard_indices(shard, 0, indices, (size_t)count) == RW_OK);
    for (int64_t i = 0; i < count; i++)
        fuzz_expect(indices[i] >= 0 && indices[i] < (int64_t)RWI_COUNT(indices));
    rw_shard_destroy(shard);
    return true;
}

/* A mesh, its placements, and Megatron's order of axes. */
FUZZ_TARGET(mesh)
{
    rw_mesh *mesh;
    bool accepted = fuzz_accepts(rw_mesh_parse(fuzz_part(&input).data, &mesh));
    accepted = accepted && cut_tensor(mesh, fuzz_part(&input).data);
    rw_mesh_destroy(mesh);

    rw_megatron_options options = RW_MEGATRON_OPTIONS_INIT;
    options.tp = options.dp = 2;
    options.order = input.data;
    if (fuzz_accepts(rw_mesh_create_megatron(&options, &mesh)))
        fuzz_expect(rw_mesh_size(mesh) == 4);
    rw_mesh_destroy(mesh);
    return accepted;
}

static void use_schedule(rw_schedule *schedule)
{
    rw_schedule *copy;
    fuzz_expect(rw_schedule_parse(rw_schedule_text(schedule), &copy) == RW_OK);
    fuzz_expect(strcmp(rw_schedule_text(copy), rw_schedule_text(schedule)) == 0);
    uint64_t position, steps;
    if (fuzz_accepts(rw_schedule_advance(schedule, 0, 1000, &position)))
        fuzz_expect(rw_schedule_count_steps(copy, 0, position, &steps) == RW_OK && steps == 1000);
    fuzz_expect(rw_schedule_batch_size(schedule, RW_MAX_SAMPLES) <= rw_schedule_max_batch_size(schedule));
    rw_schedule_destroy(copy);
    rw_schedule_destroy(schedule);
}

/* The canonical form, or else a step schedule. */
FUZZ_TARGET(schedule)
{
    rw_batch_options options = RW_BATCH_OPTIONS_INIT;
    options.micro_batch_size = 2;
    options.seq_length = 3;
    options.step_schedule = input.data;
    rw_schedule *schedule;
    if (!fuzz_accepts(rw_schedule_parse(input.data, &schedule)) &&
        !fuzz_accepts(rw_schedule_create(&options, &schedule)))
        return false;
    use_schedule(schedule);
    return true;
}

static rw_options *declare_options(void)
{
    static const rw_option table[] = {
        {"rate", RW_OPTION_REAL, "0.5", .aliases = "lr", .above = "0"},
        {"fast", RW_OPTION_FLAG, .negations = "slow"},
        {"kind", RW_OPTION_CHOICE, .choices = "adam sgd"},
        {"steps", RW_OPTION_INTEGER, .marks = RW_OPTION_CHANGES_RESULTS},
        {"seed", RW_OPTION_SEED, .marks = RW_OPTION_CHANGES_RESULTS},
        {"sizes", RW_OPTION_INTEGERS, .min = "1", .count = 2},
        {"paths", RW_OPTION_TEXTS, .marks = RW_OPTION_CHANGES_RESULTS},
        {"note", RW_OPTION_TEXT, .marks = RW_OPTION_CHANGES_RESULTS},
    };
    rw_options *options;
    fuzz_expect(rw_options_create(&options) == RW_OK && RW_OPTIONS_DECLARE(options, table) == RW_OK);
    return options;
}

/* Whatever was accepted must come back from options.json as it was. */
static bool finish_options(rw_options *options, rw_status status)
{
    bool accepted = fuzz_accepts(status);
    rw_options *copy = declare_options();
    char *json, *again;
    fuzz_expect(rw_options_to_json(options, &json) == RW_OK);
    fuzz_expect(rw_options_compare(options, json, "itself", NULL, 0) == RW_OK);
    fuzz_expect(rw_options_read_file(copy, fuzz_write("options.json", (fuzz_text){json, strlen(json)})) ==
                RW_OK);
    fuzz_expect(rw_options_to_json(copy, &again) == RW_OK && strcmp(json, again) == 0);
    rw_free(json);
    rw_free(again);
    rw_options_destroy(copy);
    rw_options_destroy(options);
    return accepted;
}

/* An argument a line. */
FUZZ_TARGET(flags)
{
    /* This keeps --options-file from naming a file that is not the test's. */
    if (strstr(input.data, "file"))
        return false;
    size_t count;
    const char *const *arguments = (const char *const *)fuzz_lines(input, &count);
    unsigned mode = RW_PARSE_NO_ENVIRONMENT | (count % 2 ? RW_PARSE_KEEP_UNKNOWN : 0);
    rw_options *options = declare_options();
    return finish_options(options, rw_options_parse(options, arguments, count, mode));
}

FUZZ_TARGET(options_file)
{
    rw_options *options = declare_options();
    fuzz_accepts(rw_options_compare(options, input.data, "the input", NULL, 0));
    return finish_options(options, rw_options_read_file(options, fuzz_write("options.yaml", input)));
}

/* The file of --data-args-path, and then a split. */
FUZZ_TARGET(data_list)
{
    rw_options *options;
    rw_data_list *list = NULL;
    fuzz_expect(rw_options_create(&options) == RW_OK && rw_data_options_declare(options) == RW_OK);
    fuzz_expect(rw_options_set(options, "data-args-path", fuzz_write("list", fuzz_part(&input))) == RW_OK);
    bool accepted = fuzz_accepts(rw_options_set(options, "split", input.data)) &&
                    fuzz_accepts(rw_data_list_create(options, &list));
    for (size_t i = 0; accepted && i < list->count; i++) {
        fuzz_expect(list->paths[i].weight >= 0 && list->split[0] + list->split[1] + list->split[2] > 0);
        fuzz_expect(i == 0 || strcmp(list->paths[i].name, list->paths[0].name) != 0);
    }
    rw_data_list_destroy(list);
    rw_options_destroy(options);
    return accepted;
}

FUZZ_TARGET(streams)
{
    rw_streams *streams;
    fuzz_expect(rw_streams_create(NULL, &streams) == RW_OK);
    bool accepted = fuzz_accepts(rw_streams_restore(streams, input.data));
    char *json, *again;
    fuzz_expect(rw_streams_save(streams, &json) == RW_OK && rw_streams_restore(streams, json) == RW_OK);
    fuzz_expect(rw_streams_save(streams, &again) == RW_OK && strcmp(json, again) == 0);
    rw_key key;
    for (size_t i = 0; i < rw_streams_count(streams); i++)
        fuzz_accepts(rw_streams_next_key(streams, rw_streams_name_at(streams, i), &key));
    rw_free(json);
    rw_free(again);
    rw_streams_destroy(streams);
    return accepted;
}
