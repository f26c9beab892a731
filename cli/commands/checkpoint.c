#include "cli.h"

#include <rankwise/checkpoint.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

typedef struct request {
    const char *path;
    uint64_t step;
    bool json, tensors;
    rw_export_options export;
    rw_tag *tags; /* Of the run directory. */
    size_t tag_count;
} request;

static json_t *describe_tags(const request *asked, uint64_t step)
{
    json_t *names = json_array();
    for (size_t i = 0; i < asked->tag_count; i++) {
        if (asked->tags[i].step == step)
            cli_json_append(&names, json_string(asked->tags[i].name));
    }
    return names;
}

static json_t *describe_tensor(const rw_saved_tensor *tensor)
{
    return json_pack("{s:s, s:s, s:o, s:s?}", "name", tensor->name, "dtype", rw_dtype_name(tensor->dtype),
                     "shape", cli_json_shape(tensor->shape, tensor->ndim), "same_as", tensor->same_as);
}

static json_t *describe_step(const request *asked, const rw_checkpoint *checkpoint)
{
    bool with_tensors = asked->tensors;
    const rw_checkpoint_info *info = rw_checkpoint_get_info(checkpoint);
    size_t count = rw_checkpoint_tensor_count(checkpoint);
    json_t *tensors = with_tensors ? json_array() : NULL;
    for (size_t i = 0; with_tensors && i < count; i++)
        json_array_append_new(tensors, describe_tensor(rw_checkpoint_tensor_at(checkpoint, i)));
    return json_pack("{s:I, s:n, s:I, s:i, s:I, s:I, s:o, s:o*}", "step", (json_int_t)info->step, "error",
                     "samples", (json_int_t)info->samples, "world_size", rw_checkpoint_world_size(checkpoint),
                     "bytes", (json_int_t)rw_checkpoint_bytes(checkpoint), "tensor_count", (json_int_t)count,
                     "tags", describe_tags(asked, info->step), "tensors", tensors);
}

static void print_tensor(const rw_saved_tensor *tensor)
{
    char shape[RW_MAX_DIMS * 24] = "", *end = shape;
    for (int d = 0; d < tensor->ndim; d++)
        end += sprintf(end, "%s%" PRId64, d ? ", " : "", tensor->shape[d]);
    cli_print_line("    %s  %s [%s]%s%s", tensor->name, rw_dtype_name(tensor->dtype), shape,
                   tensor->same_as ? "  same as " : "", tensor->same_as ? tensor->same_as : "");
}

static void print_step(const request *asked, const rw_checkpoint *checkpoint, bool verified)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)rw_checkpoint_bytes(checkpoint);
    int unit = 0;
    for (; size >= 1024; unit++)
        size /= 1024;
    const rw_checkpoint_info *info = rw_checkpoint_get_info(checkpoint);
    size_t count = rw_checkpoint_tensor_count(checkpoint);
    printf("%10" PRIu64 " %14" PRIu64 " %6d %8zu %7.*f %3s%s", info->step, info->samples,
           rw_checkpoint_world_size(checkpoint), count, unit > 0, size, units[unit], verified ? "  ok" : "");
    for (size_t i = 0; i < asked->tag_count; i++) {
        if (asked->tags[i].step == info->step)
            printf("  [%s]", asked->tags[i].name);
    }
    putchar('\n');
    for (size_t i = 0; asked->tensors && i < count; i++)
        print_tensor(rw_checkpoint_tensor_at(checkpoint, i));
}

/* Prints the step, or adds it to `report`. Returns false if it is bad. */
static bool survey_step(const request *asked, uint64_t step, bool verify, json_t *report)
{
    rw_checkpoint *checkpoint;
    rw_status status = rw_checkpoint_open(asked->path, step, &checkpoint);
    if (status == RW_OK && verify)
        status = rw_checkpoint_verify(checkpoint);
    /* A running job removes old steps. */
    bool gone = status == RW_ERR_NOT_FOUND;
    if (status == RW_OK && report)
        json_array_append_new(report, describe_step(asked, checkpoint));
    else if (status == RW_OK)
        print_step(asked, checkpoint, verify);
    else if (report)
        json_array_append_new(report,
                              json_pack("{s:I, s:s}", "step", (json_int_t)step, "error", rw_last_error()));
    else
        printf("%10" PRIu64 "  %s\n", step,
               status == RW_ERR_FORMAT ? "DAMAGED"
               : gone                  ? "removed"
                                       : "UNREADABLE");
    fflush(stdout);
    if (status != RW_OK && !gone)
        cli_fail_library();
    rw_checkpoint_close(checkpoint);
    return status == RW_OK || gone;
}

static int survey_steps(const request *asked, const uint64_t *steps, size_t count, bool verify)
{
    json_t *report = asked->json ? json_array() : NULL;
    if (!asked->json && count == 0)
        cli_print_line("%s has no saved step", asked->path);
    else if (!asked->json)
        printf("%10s %14s %6s %8s %11s\n", "step", "samples", "ranks", "tensors", "size");
    bool good = true;
    for (size_t i = 0; i < count; i++)
        good &= survey_step(asked, steps[i], verify, report);
    if (asked->json && cli_print_json(report) != CLI_OK)
        return CLI_FAILED;
    return good ? CLI_OK : CLI_FAILED;
}

/* One step that was asked for by number, by its own directory, or by a tag's file. */
static int survey_one(const request *asked, bool verify)
{
    rw_checkpoint *checkpoint;
    rw_status status = rw_checkpoint_open(asked->path, asked->step, &checkpoint);
    if (status == RW_ERR_NOT_FOUND && asked->step == RW_NEWEST_STEP && !verify)
        return survey_steps(asked, NULL, 0, verify);
    if (status != RW_OK)
        return cli_fail_library();
    uint64_t step = rw_checkpoint_get_info(checkpoint)->step;
    rw_checkpoint_close(checkpoint);
    return survey_steps(asked, &step, 1, verify);
}

/* A step without a manifest does not exist, so it fails nothing, but it may be all that is left of one. */
static void warn_of_orphans(const char *path)
{
    uint64_t *orphans;
    size_t count;
    if (rw_checkpoint_list_orphans(path, &orphans, &count) != RW_OK)
        return;
    for (size_t i = 0; i < count; i++)
        cli_warn("warning: step %" PRIu64 " has data but no manifest.json, so no run can use it", orphans[i]);
    rw_free(orphans);
}

static int survey(request *asked, bool verify)
{
    struct stat info;
    if (stat(asked->path, &info) == 0 && S_ISREG(info.st_mode))
        return survey_one(asked, verify);
    uint64_t *steps;
    size_t count;
    if (rw_checkpoint_list(asked->path, &steps, &count) != RW_OK)
        return cli_fail_library();
    warn_of_orphans(asked->path);
    bool has_tags = rw_checkpoint_list_tags(asked->path, &asked->tags, &asked->tag_count) == RW_OK;
    if (!has_tags)
        cli_fail_library();
    int exit_code = count > 0 && asked->step == RW_NEWEST_STEP ? survey_steps(asked, steps, count, verify)
                                                               : survey_one(asked, verify);
    rw_free(asked->tags);
    rw_free(steps);
    return has_tags ? exit_code : CLI_FAILED;
}

static int export(const request *asked, const char *destination)
{
    rw_checkpoint *checkpoint;
    rw_status status = rw_checkpoint_open(asked->path, asked->step, &checkpoint);
    if (status == RW_OK)
        status = rw_checkpoint_export(checkpoint, destination, &asked->export);
    if (status == RW_OK)
        cli_print_line("exported step %" PRIu64 " to %s%s", rw_checkpoint_get_info(checkpoint)->step,
                       destination, asked->export.max_shard_bytes ? ".index.json and its shards" : "");
    else
        cli_fail("%s%s", rw_last_error(), status == RW_ERR_FORMAT ? "; choose another step with --step" : "");
    rw_checkpoint_close(checkpoint);
    return status == RW_OK ? CLI_OK : CLI_FAILED;
}

/* Hugging Face's spellings. Gives 0 for any other. */
static uint64_t parse_size(const char *text)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},         {"KB", 1e3},     {"MB", 1e6},    {"GB", 1e9},
                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}};
    char *unit;
    double number = strtod(text, &unit);
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        double bytes = number * units[i].bytes;
        if (strcasecmp(unit, units[i].name) == 0 && bytes >= 1 && bytes < 0x1p63)
            return (uint64_t)bytes;
    }
    return 0;
}

static bool follow_tag(request *asked, const char *tag)
{
    rw_checkpoint *checkpoint;
    if (rw_checkpoint_open_tagged(asked->path, tag, &checkpoint) != RW_OK)
        return false;
    asked->step = rw_checkpoint_get_info(checkpoint)->step;
    rw_checkpoint_close(checkpoint);
    return true;
}

static int run(int argc, char **argv)
{
    request asked = {.export = RW_EXPORT_OPTIONS_INIT};
    int64_t step = -1;
    const char *tag = NULL, *shard_size = NULL;
    const cli_flag flags[] = {{"step", .number = &step, .max = INT64_MAX},
                              {"json", .on = &asked.json},
                              {"tensors", .on = &asked.tensors},
                              {"untie", .on = &asked.export.untie},
                              {"object", .text = &asked.export.object},
                              {"tag", .text = &tag},
                              {"trainable", .on = &asked.export.trainable},
                              {"adapter", .text = &asked.export.adapter},
                              {"max-shard-size", .text = &shard_size},
                              {0}};
    if (!cli_parse(argc, argv, flags, true))
        return CLI_USAGE;
    asked.step = step < 0 ? RW_NEWEST_STEP : (uint64_t)step;
    if (optind == argc)
        return cli_usage("say list, verify or export");
    const char *action = argv[optind];
    bool exporting = strcmp(action, "export") == 0, verify = strcmp(action, "verify") == 0;
    if (!exporting && !verify && strcmp(action, "list") != 0)
        return cli_usage("unknown action \"%s\"; say list, verify or export", action);
    if (argc - optind != (exporting ? 3 : 2))
        return cli_usage("%s takes RUN_DIR%s", action, exporting ? " and OUT.safetensors" : " alone");
    if (exporting && (asked.json || asked.tensors))
        return cli_usage("--json and --tensors are for list and verify");
    if (!exporting && (asked.export.object || asked.export.untie))
        return cli_usage("--object and --untie are for export");
    if (!exporting && (asked.export.trainable || asked.export.adapter || shard_size))
        return cli_usage("--trainable, --adapter and --max-shard-size are for export");
    if (tag && step >= 0)
        return cli_usage("--step and --tag both choose a step; keep one");
    if (shard_size && !(asked.export.max_shard_bytes = parse_size(shard_size)))
        return cli_usage("--max-shard-size is \"%s\"; give a size such as 5GB or 500MiB", shard_size);
    asked.path = argv[optind + 1];
    const char *destination = exporting ? argv[optind + 2] : NULL;
    if (!cli_expand_path(&asked.path) || !cli_expand_path(&destination))
        return CLI_USAGE;
    if (tag && !follow_tag(&asked, tag))
        return cli_fail_library();
    return exporting ? export(&asked, destination) : survey(&asked, verify);
}

const cli_command cli_checkpoint = {
    .summary = "list, verify or export a run's saved steps",
    .help =
        "usage: rankwise checkpoint list RUN_DIR [--step N | --tag TAG] [--tensors] [--json]\n"
        "       rankwise checkpoint verify RUN_DIR [--step N | --tag TAG] [--tensors] [--json]\n"
        "       rankwise checkpoint export RUN_DIR OUT.safetensors [--step N | --tag TAG] [--object NAME]\n"
        "           [--untie] [--trainable | --adapter NAME] [--max-shard-size SIZE]\n"
        "\n"
        "list reads each step's manifest, and verify every byte. Both exit 1 if they meet damage.\n"
        "export writes whole tensors, whatever layout saved them.\n"
        "None changes the run, so all are safe beside a running job. RUN_DIR may be one step's directory.\n"
        "\n"
        "  --step N        this step, and not all of them (list, verify) or the newest (export)\n"
        "  --tag TAG       the step that was saved with this tag, such as best\n"
        "  --tensors       also show each tensor's name, type and shape\n"
        "  --json          print a JSON list, with one object a step\n"
        "  --object NAME   export the tensors named NAME/..., without that prefix (default: model);\n"
        "                  \"\" exports every tensor under its full name\n"
        "  --untie         write tied weights under each of their names, for load_state_dict(); by\n"
        "                  default they are written once, as safetensors.torch.load_model() expects\n"
        "  --trainable     leave out the frozen weights\n"
        "  --adapter NAME  likewise, under the names that PEFT loads; its first adapter is named default\n"
        "  --max-shard-size SIZE\n"
        "                  in place of OUT, write Hugging Face's shards of at most SIZE, such as 5GB,\n"
        "                  and OUT.safetensors.index.json\n",
    .run = run,
};
