/* What the ranks tell each other, and who differs or collides. */
#include "base/file.h"
#include "base/memory.h"
#include "comm/rank_list.h"
#include "hw/topology.h"
#include "inspect/exam.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* So that a job in which every rank differs still fits on a page. */
#define MAX_GROUPS_NAMED 16
#define KEY_BYTES 256

/* Such as "7 x A100, 1 x T4". */
static void summarise_gpus(const rw_gpus *gpus, char *text, size_t bytes)
{
    for (int first = 0, end; first < gpus->visible_count; first = end) {
        const char *name = gpus->visible[first]->name;
        for (end = first + 1; end < gpus->visible_count && strcmp(gpus->visible[end]->name, name) == 0;)
            end++;
        size_t used = strlen(text);
        snprintf(text + used, bytes - used, "%s%d x %s", first ? ", " : "", end - first, name);
    }
}

json_t *rwi_describe_rank(rwi_exam *exam)
{
    char host[KEY_BYTES] = "", boot[64], models[KEY_BYTES] = "";
    gethostname(host, sizeof host - 1);
    /* Containers on one machine have different names, but the same cores. */
    rwi_sysfs_read(boot, sizeof boot, "/proc/sys/kernel/random/boot_id");

    const rwi_topology *topology = (const rwi_topology *)exam->topology;
    json_t *cores = json_array();
    for (int i = 0; topology && i < topology->topology.allowed_core_count; i++)
        rwi_exam_append(exam, cores,
                        json_integer(hwloc_bitmap_first(topology->cores[i].object->complete_cpuset)));
    if (topology)
        summarise_gpus(topology->gpus, models, sizeof models);
    const rw_gpu *gpu = rwi_exam_own_gpu(exam);
    /* clang-format off */
    return json_pack("{so so ss so so so so so so}",
        "host", rwi_json_text(host),
        "machine", rwi_json_text(*boot ? boot : host),
        "version", rw_version(),
        "driver", rwi_json_text(topology ? topology->gpus->driver_version : NULL),
        "gpus", rwi_json_text(models),
        "gpu", rwi_json_text(!gpu ? NULL : gpu->uuid[0] ? gpu->uuid : gpu->pci_address),
        "cpus", rwi_json_text(topology ? exam->topology->allowed_cpu_list : NULL),
        "cores", cores,
        "findings", json_deep_copy(exam->findings));
    /* clang-format on */
}

/* Groups are a JSON object from a key to the ranks that have it. */
static void join_group(rwi_exam *exam, json_t *groups, const char *key, size_t rank)
{
    if (!json_object_get(groups, key))
        json_object_set_new_nocheck(groups, key, json_array());
    rwi_exam_append(exam, json_object_get(groups, key), json_integer((json_int_t)rank));
}

static size_t member_at(const json_t *members, size_t index)
{
    return (size_t)json_integer_value(json_array_get(members, index));
}

static bool is_marked(const void *marks, int rank)
{
    return ((const bool *)marks)[rank];
}

static rwi_rank_list name_members(rwi_exam *exam, const json_t *ranks, const json_t *members)
{
    bool *marks = rwi_calloc(json_array_size(ranks), sizeof *marks);
    exam->out_of_memory |= !marks;
    for (size_t i = 0; marks && i < json_array_size(members); i++)
        marks[member_at(members, i)] = true;
    rwi_rank_list list = rwi_list_ranks(marks ? (int)json_array_size(ranks) : 0, is_marked, marks);
    free(marks);
    return list;
}

static const char *host_of_first(const json_t *ranks, const json_t *members)
{
    return rwi_text_at(json_array_get(ranks, member_at(members, 0)), "host");
}

/* The commonest value is taken for the right one. */
static void name_outliers(rwi_exam *exam, const json_t *ranks, const char *key, const char *what,
                          const char *remedy)
{
    json_t *groups = json_object(), *members, *majority = NULL;
    for (size_t rank = 0; rank < json_array_size(ranks); rank++)
        join_group(exam, groups, rwi_text_at(json_array_get(ranks, rank), key), rank);
    const char *value, *usual = "";
    json_object_foreach(groups, value, members)
    {
        if (json_array_size(members) > json_array_size(majority)) {
            majority = members;
            usual = value;
        }
    }
    int named = 0;
    json_object_foreach(groups, value, members)
    {
        if (members != majority && named++ < MAX_GROUPS_NAMED)
            rwi_exam_warn(exam, remedy, "%s: %s on %s (%s), but %s on %s", what, value,
                          name_members(exam, ranks, members).text, host_of_first(ranks, members), usual,
                          name_members(exam, ranks, majority).text);
    }
    json_decref(groups);
}

/* Takes `groups`, whose keys are things that only one rank should have. */
static void name_sharers(rwi_exam *exam, const json_t *ranks, json_t *groups, const char *what,
                         const char *remedy)
{
    json_t *sharers = json_array(), *members, *example = NULL;
    const char *key, *example_key = "";
    json_object_foreach(groups, key, members)
    {
        if (json_array_size(members) < 2)
            continue;
        exam->out_of_memory |= json_array_extend(sharers, members) != 0;
        if (!example) {
            example = members;
            example_key = key;
        }
    }
    if (example) {
        rwi_rank_list all = name_members(exam, ranks, sharers), some = name_members(exam, ranks, example);
        bool are_same = strcmp(all.text, some.text) == 0;
        rwi_exam_warn(exam, remedy, "%s share %s: on %s, %s have %s", all.text, what,
                      host_of_first(ranks, example), are_same ? "they" : some.text,
                      strchr(example_key, ' ') + 1);
    }
    json_decref(sharers);
    json_decref(groups);
}

static void name_collisions(rwi_exam *exam, const json_t *ranks)
{
    json_t *by_gpu = json_object(), *by_core = json_object();
    for (size_t rank = 0; rank < json_array_size(ranks); rank++) {
        const json_t *record = json_array_get(ranks, rank), *cores = json_object_get(record, "cores");
        char key[2 * KEY_BYTES];
        snprintf(key, sizeof key, "%s %s", rwi_text_at(record, "machine"), rwi_text_at(record, "gpu"));
        if (json_is_string(json_object_get(record, "gpu")))
            join_group(exam, by_gpu, key, rank);
        for (size_t i = 0; i < json_array_size(cores); i++) {
            snprintf(key, sizeof key, "%s the core of CPU %zu", rwi_text_at(record, "machine"),
                     member_at(cores, i));
            join_group(exam, by_core, key, rank);
        }
    }
    name_sharers(exam, ranks, by_gpu, "a GPU",
                 "start one rank for each GPU, and check each rank's visible devices");
    name_sharers(exam, ranks, by_core, "cores",
                 "start ranks through rankwise exec, with a core or more for each");
}

static bool has_finding(const json_t *record, const char *message)
{
    const json_t *findings = json_object_get(record, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        if (strcmp(rwi_text_at(json_array_get(findings, i), "message"), message) == 0)
            return true;
    }
    return false;
}

/* Rank 0's own findings are on the page already. */
static void relay_findings(rwi_exam *exam, const json_t *ranks)
{
    json_t *groups = json_object(), *remedies = json_object(), *members;
    for (size_t rank = 1; rank < json_array_size(ranks); rank++) {
        const json_t *findings = json_object_get(json_array_get(ranks, rank), "findings");
        for (size_t i = 0; i < json_array_size(findings); i++) {
            const json_t *finding = json_array_get(findings, i);
            if (has_finding(json_array_get(ranks, 0), rwi_text_at(finding, "message")))
                continue;
            join_group(exam, groups, rwi_text_at(finding, "message"), rank);
            json_t *remedy = json_object_get(finding, "remedy");
            exam->out_of_memory |=
                remedy && json_object_set(remedies, rwi_text_at(finding, "message"), remedy) != 0;
        }
    }
    const char *message;
    size_t named = 0;
    json_object_foreach(groups, message, members)
    {
        if (named++ < MAX_GROUPS_NAMED)
            rwi_exam_warn(exam, rwi_text_at(remedies, message), "on %s (%s): %s",
                          name_members(exam, ranks, members).text, host_of_first(ranks, members), message);
    }
    if (named > MAX_GROUPS_NAMED)
        rwi_exam_warn(exam, "mend those above, and look again", "other ranks have %zu more findings",
                      named - MAX_GROUPS_NAMED);
    json_decref(remedies);
    json_decref(groups);
}

void rwi_compare_ranks(rwi_exam *exam, json_t *ranks)
{
    json_t *hosts = json_object();
    for (size_t rank = 0; rank < json_array_size(ranks); rank++)
        join_group(exam, hosts, rwi_text_at(json_array_get(ranks, rank), "host"), rank);
    rwi_exam_line(exam, "answered", "all %zu, from %zu host%s", json_array_size(ranks),
                  json_object_size(hosts), json_object_size(hosts) == 1 ? "" : "s");
    json_decref(hosts);

    name_outliers(exam, ranks, "version", "rankwise versions differ",
                  "install the same version on every node");
    name_outliers(exam, ranks, "driver", "GPU drivers differ", "install the same driver on every node");
    name_outliers(exam, ranks, "gpus", "visible GPUs differ",
                  "check those nodes' GPUs and visible-device variables");
    name_collisions(exam, ranks);
    relay_findings(exam, ranks);

    static const char *const only_for_comparing[] = {"machine", "cores", "findings"};
    for (size_t rank = 0; rank < json_array_size(ranks); rank++) {
        json_t *record = json_array_get(ranks, rank);
        exam->out_of_memory |= json_object_set_new(record, "rank", json_integer((json_int_t)rank)) != 0;
        for (size_t i = 0; i < RWI_COUNT(only_for_comparing); i++)
            json_object_del(record, only_for_comparing[i]);
    }
    rwi_exam_facts(exam, json_incref(ranks));
}
