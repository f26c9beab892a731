/* The limits of docs/limits.md that no module's tests try, each at its edge and past it, in a process that
 * has 2 GiB of addresses and two minutes of CPU. */
#include "testing.h"

#include "base/memory.h"
#include "comm/comm.h"
#include "tokens/json_line.h"

#include <rankwise/rankwise.h>

#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define GIB ((size_t)1 << 30)

/* `before`, `count` of `piece`, and `after`. It lasts until the call after the next. */
static char *repeat(const char *before, const char *piece, size_t count, const char *after)
{
    static char *texts[2];
    static int turn;
    turn = !turn;
    free(texts[turn]);
    char *end = texts[turn] = malloc(strlen(before) + count * strlen(piece) + strlen(after) + 1);
    assert_non_null(end);
    for (end = stpcpy(end, before); count > 0; count--)
        end = stpcpy(end, piece);
    stpcpy(end, after);
    return texts[turn];
}

static char *nest(const char *before, size_t depth, const char *after)
{
    return repeat(repeat(before, "[", depth, ""), "]", depth, after);
}

static const char *write_hole(const char *name, size_t bytes)
{
    const char *path = testing_write(name, "");
    assert_int_equal(truncate(path, (off_t)bytes), 0);
    return path;
}

static rw_status expand(const char *list)
{
    char **hosts;
    size_t count;
    RWI_TRY(rw_hostlist_expand(list, &hosts, &count));
    rw_free(hosts);
    return RW_OK;
}

TEST(host_lists)
{
    assert_ok(expand(repeat("", "n", 250, "[00001-65536]")));
    assert_fails(expand("n[0-65536]"), RW_ERR_OVERFLOW, "65536");
    assert_fails(expand(repeat("n", "[0-9]", 200, "")), RW_ERR_OVERFLOW, "65536");
    assert_fails(expand("n[0-999999999999999999]"), RW_ERR_OVERFLOW, "65536");
    assert_fails(expand("n[1000000000000000000]"), RW_ERR_INVALID, "");
    assert_fails(expand(repeat("", "n", 256, "")), RW_ERR_INVALID, "");
    assert_fails(expand(repeat("", "[1]", 1000000, "")), RW_ERR_INVALID, "");
}

TEST(a_split_factor)
{
    rw_mesh *mesh;
    rw_shard *shard;
    const int64_t shape[] = {INT64_MAX};
    rw_placement strided = RW_STRIDED_SHARD(0, 1 << 24);
    assert_ok(rw_mesh_parse("dp=2", &mesh));
    assert_ok(rw_shard_create(mesh, 1, shape, 1, &strided, 1, &shard));
    size_t count;
    rw_shard_ranges(shard, 0, &count);
    assert_int_equal(count, 1 << 24);
    rw_shard_destroy(shard);
    strided.split_factor++;
    assert_fails(rw_shard_create(mesh, 1, shape, 1, &strided, 1, &shard), RW_ERR_INVALID, "16777217");
    rw_mesh_destroy(mesh);
}

TEST(the_leaves_of_a_sum)
{
    rw_tree_plan *plan;
    assert_ok(rw_tree_plan_create((int64_t[]){1, RW_TREE_MAX_LEAVES - 2, 1}, 3, &plan));
    assert_int_equal(plan->most_subtrees, 60);
    rw_free(plan);
    assert_fails(rw_tree_plan_create((int64_t[]){RW_TREE_MAX_LEAVES, 1}, 2, &plan), RW_ERR_INVALID,
                 "2147483648");
}

static rw_status add_up_lengths(void *total, const rw_message *sends, size_t send_count,
                                const rw_message *receives, size_t receive_count, int64_t timeout_ms,
                                const char **error)
{
    (void)receives, (void)receive_count, (void)timeout_ms, (void)error;
    for (size_t i = 0; i < send_count; i++) {
        assert_in_range(sends[i].bytes, 1, RW_MESSAGE_MAX_BYTES);
        *(size_t *)total += sends[i].bytes;
    }
    return RW_OK;
}

TEST(a_message_and_a_deadline)
{
    size_t sent = 0;
    rw_comm_options options = RW_COMM_OPTIONS_INIT;
    options.transport =
        &(rw_transport){sizeof(rw_transport), "sink", 0, 2, 0, &sent, .exchange = add_up_lengths};
    options.timeout_ms = 1000000000000;
    rw_comm *comm;
    assert_ok(rw_comm_create(&options, &comm));
    void *data = mmap(NULL, GIB + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(data != MAP_FAILED);
    assert_ok(rwi_comm_spread(comm, "a long message", 0, data, GIB + 1));
    assert_int_equal(sent, GIB + 1);
    munmap(data, GIB + 1);
    assert_fails(rw_comm_set_timeout_ms(comm, options.timeout_ms + 1000), RW_ERR_INVALID, "1000000000000");
    rw_comm_destroy(comm);
}

TEST(more_threads_than_can_be_used)
{
    static float few[1 << 22], many[1 << 22];
    rw_random_options options = RW_RANDOM_OPTIONS_INIT;
    options.threads = 1;
    assert_ok(rw_random_uniform(rw_key_from_seed(1), NULL, 0, 1, RW_FLOAT32, few, sizeof few, &options));
    options.threads = INT32_MAX;
    assert_ok(rw_random_uniform(rw_key_from_seed(1), NULL, 0, 1, RW_FLOAT32, many, sizeof many, &options));
    assert_true(memcmp((void *)few, (void *)many, sizeof few) == 0);
}

TEST(numbers_and_signals_in_options)
{
    rw_options *options;
    rw_run *run;
    assert_ok(rw_run_options_create(&options));
    assert_ok(rw_options_set(options, "train-iters", repeat("", "0", 126, "1")));
    assert_fails(rw_options_set(options, "train-iters", repeat("", "0", 127, "1")), RW_ERR_INVALID,
                 "train-iters");
    assert_ok(rw_options_set(options, "micro-batch-size", "1"));
    assert_ok(rw_options_set(options, "exit-signal-handler", "true"));
    assert_ok(rw_options_set(options, "exit-signal", repeat("USR1", ",USR1", 63, "")));
    assert_ok(rw_run_open(options, NULL, &run));
    rw_run_close(run);
    assert_ok(rw_options_set(options, "exit-signal", repeat("USR1", ",USR1", 64, "")));
    assert_fails(rw_run_open(options, NULL, &run), RW_ERR_OVERFLOW, "64");
    rw_options_destroy(options);
}

static rw_status load_tokenizer(const char *type, const char *vocab_file, const char *merge_file)
{
    rw_tokenizer_options options = {sizeof options, type, vocab_file, .merge_file = merge_file};
    rw_tokenizer *tokenizer;
    RWI_TRY(rw_tokenizer_create(&options, &tokenizer));
    rw_tokenizer_destroy(tokenizer);
    return RW_OK;
}

static rw_status load_json(const char *text)
{
    return load_tokenizer("HuggingFaceTokenizer", testing_write("tokenizer.json", text), NULL);
}

#define WORDPIECE                                                                                            \
    "{\"pre_tokenizer\": {\"type\": \"BertPreTokenizer\"}, \"normalizer\": {\"type\": \"BertNormalizer\"}, " \
    "\"model\": {\"type\": \"WordPiece\", \"unk_token\": \"?\", \"vocab\": {\"?\": 0}"
#define TEMPLATE                                                                                             \
    WORDPIECE "}, \"post_processor\": {\"type\": \"TemplateProcessing\", \"special_tokens\": {\"?\": "       \
              "{\"ids\": [0]}}, \"single\": ["

TEST(the_parts_of_a_tokenizer_json)
{
    for (size_t past = 0; past <= 1; past++) {
        rw_status statuses[] = {
            load_json(repeat(WORDPIECE ", \"continuing_subword_prefix\": \"", "#", 15 + past, "\"}}")),
            load_json(repeat(WORDPIECE ", \"max_input_chars_per_word\": 100", past ? "1" : "0", 1, "}}")),
            load_json(repeat(WORDPIECE "}, \"added_tokens\": [{\"id\": 1, \"special\": true, \"content\": \"",
                             "a", 255 + past, "\"}]}")),
            load_json(repeat(TEMPLATE, "{\"SpecialToken\": {\"id\": \"?\"}},", 4 + past,
                             "{\"Sequence\": {\"id\": \"A\"}}]}}")),
            load_json(nest(WORDPIECE "}, \"other\": ", 2047 + past, "}")),
        };
        for (size_t i = 0; i < RWI_COUNT(statuses); i++) {
            if ((statuses[i] != RW_OK) != past)
                fail_msg("limit %zu gives status %d; the last error is: %s", i, statuses[i], rw_last_error());
        }
    }
    assert_fails(load_json(nest("", 5000000, "")), RW_ERR_FORMAT, "depth");
}

TEST(a_vocabulary_file_and_its_merges)
{
    assert_fails(load_tokenizer("BertWordPieceCase", write_hole("vocab.txt", ((size_t)256 << 20) + 1), NULL),
                 RW_ERR_OVERFLOW, "vocab.txt");
    const char *vocab = testing_write("vocab.json", "{\"a\": 0, \"aa\": 1}");
    assert_ok(
        load_tokenizer("GPT2BPETokenizer", vocab, testing_write("merges", repeat("", "a a\n", 4194302, ""))));
    assert_fails(
        load_tokenizer("GPT2BPETokenizer", vocab, testing_write("merges", repeat("", "a a\n", 4194303, ""))),
        RW_ERR_OVERFLOW, "merges");
}

static rw_status read_line(char *line)
{
    rwi_texts texts = {0};
    rw_status status = rwi_json_line_texts(line, strlen(line) - 1, "text", &texts);
    free(texts.items);
    return status;
}

TEST(nesting_in_a_corpus)
{
    assert_ok(read_line(nest("{\"text\": \"\", \"other\": ", 199, "}\n")));
    assert_fails(read_line(nest("{\"text\": \"\", \"other\": ", 200, "}\n")), RW_ERR_OVERFLOW, "nested");
    assert_fails(read_line(nest("{\"text\": \"\", \"other\": ", 5000000, "}\n")), RW_ERR_OVERFLOW, "nested");
}

TEST(a_checkpoints_metadata_and_manifest)
{
    rw_store *store;
    rw_checkpoint *checkpoint;
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    assert_ok(rw_store_open(NULL, testing_path("run"), NULL, &store));
    info.metadata = nest("", 2049, "");
    assert_fails(rw_store_save(store, &info, NULL, 0), RW_ERR_INVALID, "depth");
    info.metadata = nest("", 2048, "");
    assert_ok(rw_store_save(store, &info, NULL, 0));
    assert_ok(rw_store_resume(store, NULL, NULL, &checkpoint));
    assert_string_equal(rw_checkpoint_get_info(checkpoint)->metadata, info.metadata);
    rw_checkpoint_close(checkpoint);
    rw_store_close(store);
    write_hole("run/checkpoints/step-000000001/manifest.json", GIB + 1);
    assert_fails(rw_checkpoint_open(testing_path("run"), 1, &checkpoint), RW_ERR_FORMAT, "past the limit");
}

static rw_status list_state(void *json, rw_state_listing *out)
{
    out->json = json;
    return RW_OK;
}

static rw_status load_state(void *json, rw_checkpoint *checkpoint, const char *saved)
{
    (void)checkpoint;
    return strcmp(json, saved) == 0 ? RW_OK : rw_set_error(RW_ERR_MISMATCH, "the state has changed");
}

static rw_status resume_and_save(char *json)
{
    rw_options *options;
    rw_run *run;
    assert_ok(rw_run_options_create(&options));
    const char *arguments[] = {"--micro-batch-size=1", "--train-iters=1", "--run-dir",
                               testing_path("nested")};
    assert_ok(rw_options_parse(options, arguments, RWI_COUNT(arguments), RW_PARSE_NO_ENVIRONMENT));
    assert_ok(rw_run_open(options, NULL, &run));
    rw_status status =
        rw_run_attach_state(run, &(rw_run_state){sizeof(rw_run_state), json, list_state, load_state});
    if (status == RW_OK)
        status = rw_run_save(run);
    rw_run_close(run);
    rw_options_destroy(options);
    return status;
}

TEST(a_runs_state_is_refused_at_the_save_or_else_resumes)
{
    assert_fails(resume_and_save(nest("", 2048, "")), RW_ERR_INVALID, "depth");
    assert_ok(resume_and_save(nest("", 2047, "")));
    assert_ok(resume_and_save(nest("", 2047, "")));
}

TEST(a_lease_is_read_no_further_than_a_record)
{
    rw_lease_holder holder;
    write_hole("held/lease/000000001.json", 4 * GIB);
    assert_ok(rw_store_holder(testing_path("held"), &holder));
    assert_string_equal(holder.host, "an unknown host");
}

TEST(a_tensorboard_record)
{
    rw_tensorboard *board;
    assert_ok(rw_tensorboard_create(testing_path("board"), NULL, &board));
    /* Each MiB maps the same MiB of a file, so the text takes addresses but no memory. */
    const size_t piece = 1 << 20;
    FILE *file = fopen(testing_write("text", repeat("", "a", piece, "")), "r");
    char *text = mmap(NULL, GIB + piece, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(file && text != MAP_FAILED);
    for (size_t at = 0; at < GIB; at += piece)
        assert_true(mmap(text + at, piece, PROT_READ, MAP_PRIVATE | MAP_FIXED, fileno(file), 0) !=
                    MAP_FAILED);
    assert_fails(rw_tensorboard_text(board, "long", text, 1), RW_ERR_OVERFLOW, "1073741824");
    munmap(text, GIB + piece);
    fclose(file);
    rw_tensorboard_destroy(board);
}

static int set_caps(void **state)
{
    (void)state;
#ifndef TEST_SANITIZED /* A sanitizer reserves terabytes of addresses, and runs many times slower. */
    assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){2 * GIB, 2 * GIB}), 0);
    assert_int_equal(setrlimit(RLIMIT_CPU, &(struct rlimit){120, 120}), 0);
#endif
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_lists),
        cmocka_unit_test(a_split_factor),
        cmocka_unit_test(the_leaves_of_a_sum),
        cmocka_unit_test(a_message_and_a_deadline),
        cmocka_unit_test(numbers_and_signals_in_options),
        cmocka_unit_test(the_parts_of_a_tokenizer_json),
        cmocka_unit_test(a_vocabulary_file_and_its_merges),
        cmocka_unit_test(nesting_in_a_corpus),
        cmocka_unit_test(a_checkpoints_metadata_and_manifest),
        cmocka_unit_test(a_runs_state_is_refused_at_the_save_or_else_resumes),
        cmocka_unit_test(a_lease_is_read_no_further_than_a_record),
        cmocka_unit_test(a_tensorboard_record),
        cmocka_unit_test(more_threads_than_can_be_used),
    };
    return cmocka_run_group_tests(tests, set_caps, NULL);
}
