/* The modules that read and write files of their own. */
#include "scenario.h"

#include "base/file.h"

static const char *folder, *first_file, *second_file, *output;

static void empty_folder(void)
{
    remove_tree(folder);
}

static rw_status publish_and_read(rw_comm *unused)
{
    (void)unused;
    RWI_TRY(rwi_make_directories(first_file));
    RWI_TRY(rwi_publish_file(second_file, "text", 4));
    char *text;
    RWI_TRY(rwi_read_file(second_file, 100, &text, NULL));
    observe_and_free(text);
    return RW_OK;
}

TEST(base)
{
    folder = testing_path("base");
    first_file = testing_path("base/a/b");
    second_file = testing_path("base/a/b/c");
    fail_each_allocation((scenario){.attempt = publish_and_read, .prepare = empty_folder});
}

static rw_status try_tokenizer(rw_tokenizer_options options)
{
    options.struct_size = sizeof options;
    options.extra_ids = 1;
    MAKE(rw_tokenizer, first, rw_tokenizer_create(&options, &first), rw_tokenizer_destroy);
    size_t bytes;
    const void *image = rw_tokenizer_image(first, &bytes);
    MAKE(rw_tokenizer, copy, rw_tokenizer_from_image(image, bytes, &copy), rw_tokenizer_destroy);
    for (int32_t id = 0; id < rw_tokenizer_vocab_size(copy); id++) {
        const char *token = rw_tokenizer_token(copy, id, &bytes);
        observe(token, token ? bytes : 0);
    }
    enum {
        ROOM = 256
    };
    int32_t ids[2][ROOM];
    assert_in_range(rw_tokenizer_capacity(copy, 26), 26, ROOM);
    rw_encode_job jobs[] = {{"aaa a<extra_id_0>", 17, ids[0], ROOM, 0},
                            {"a aaaaaaaaaaaaaaaaaaaaaaaa", 26, ids[1], ROOM, 0}};
    RWI_TRY(rw_tokenizer_encode_batch(copy, jobs, 2, RW_ENCODE_ALLOW_SPECIAL, 2));
    observe(ids[1], jobs[1].count * sizeof **ids);
    char *text;
    RWI_TRY(rw_tokenizer_decode(copy, ids[0], jobs[0].count, 0, &text, NULL));
    observe_and_free(text);
    return RW_OK;
}

static rw_status load_vocabularies(rw_comm *unused)
{
    (void)unused;
    RWI_TRY(try_tokenizer((rw_tokenizer_options){.type = "HuggingFaceTokenizer", .vocab_file = first_file}));
    return try_tokenizer((rw_tokenizer_options){.type = "BertWordPieceLowerCase", .vocab_file = second_file});
}

TEST(text)
{
    first_file = testing_write(
        "tokenizer.json", "{\"pre_tokenizer\": {\"type\": \"ByteLevel\"}, \"added_tokens\": [{\"id\": 3,"
                          " \"content\": \"<a special token with a very long name>\"}],"
                          " \"model\": {\"vocab\": {\"a\": 0, \"Ġ\": 1, \"aa\": 2}, \"merges\": [\"a a\"]}}");
    second_file = testing_write("vocab.txt", "[UNK]\na\n##a\n");
    fail_each_allocation((scenario){.attempt = load_vocabularies});
}

static rw_status tokenize_corpus(rw_comm *unused)
{
    (void)unused;
    rw_tokenizer_options kind = RW_TOKENIZER_OPTIONS_INIT;
    kind.type = "NullTokenizer";
    kind.vocab_size = 100;
    MAKE(rw_tokenizer, tokenizer, rw_tokenizer_create(&kind, &tokenizer), rw_tokenizer_destroy);
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    options.threads = 2;
    options.skip_bad_lines = true;
    RWI_TRY(rw_tokenize(tokenizer, (const char *[]){first_file, second_file}, 2, output, &options, NULL));
    MAKE(rw_tokens, tokens, rw_tokens_open(output, &tokens), rw_tokens_close);
    observe_number(rw_tokens_document_count(tokens));
    observe_number(rw_tokens_fingerprint(tokens));
    return RW_OK;
}

static rw_status find_tokens_whole(rw_status outcome)
{
    (void)outcome;
    rw_tokens *tokens;
    RWI_TRY(rw_tokens_open(output, &tokens));
    uint64_t count = rw_tokens_count(tokens);
    rw_tokens_close(tokens);
    rank_expect(count == 8);
    return RW_OK;
}

TEST(token_files)
{
    /* "6 7 8\n" */
    static const char gzipped[] = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x33\x53\x30"
                                  "\x57\xb0\xe0\x02\x00\x0a\xb9\xdb\x00\x06\x00\x00\x00";
    first_file = testing_write("in.jsonl", "{\"text\": \"1 2 3\"}\nnot JSON\n{\"text\": \"4 5\"}\n");
    second_file = testing_path("in.txt.gz");
    output = testing_path("tokens");
    assert_ok(rwi_publish_file(second_file, gzipped, sizeof gzipped - 1));
    fail_each_allocation((scenario){.attempt = tokenize_corpus, .inspect = find_tokens_whole});
}

static rw_status open_listed_data(rw_comm *unused)
{
    (void)unused;
    MAKE(rw_options, options, rw_options_create(&options), rw_options_destroy);
    RWI_TRY(rw_data_options_declare(options));
    RWI_TRY(rw_options_set(options, "data-args-path", first_file));
    MAKE(rw_data_list, list, rw_data_list_create(options, &list), rw_data_list_destroy);
    observe_text(list->paths[1].name);
    MAKE(rw_tokens, file, rw_tokens_open(list->paths[0].path, &file), rw_tokens_close);
    rw_token_dataset_options shape = {sizeof shape, 1, {1, 1}, RW_SPLIT_VALIDATION};
    const rw_tokens *files[] = {file, file};
    MAKE(rw_token_dataset, first, rw_token_dataset_create(files, 2, &shape, &first),
         rw_token_dataset_destroy);
    MAKE(char, origin, rw_token_dataset_describe(first, &origin), rw_free);
    MAKE(rw_token_dataset, again, rw_token_dataset_reopen(origin, &again), rw_token_dataset_destroy);
    observe_text(origin);
    observe_number(rw_token_dataset_size(again));
    return RW_OK;
}

TEST(token_data_sets)
{
    rw_token_writer *writer;
    assert_ok(rw_token_writer_create(testing_path("listed"), RW_TOKENS_MEGATRON, 9, &writer));
    for (int document = 0; document < 2; document++)
        assert_ok(rw_token_writer_add(writer, (int32_t[]){1, 2, 3}, 3));
    assert_ok(rw_token_writer_finish(writer));
    rw_token_writer_destroy(writer);
    setenv("LISTED", testing_path("listed"), 1);
    first_file = testing_write("list.txt", "1 $LISTED\n2 .\n");
    fail_each_allocation((scenario){.attempt = open_listed_data});
}

static rw_status count_ids(void *writer, const rw_corpus_text *texts, size_t count)
{
    observe(texts->data, texts->bytes);
    return rw_token_writer_add(writer, (int32_t[]){(int32_t)count, (int32_t)texts->bytes}, 2);
}

static rw_status scan_folder(rw_comm *unused)
{
    (void)unused;
    MAKE(rw_token_writer, writer, rw_token_writer_create(output, RW_TOKENS_MEGATRON, 100, &writer),
         rw_token_writer_destroy);
    RWI_TRY(rw_corpus_scan(&folder, 1, NULL, count_ids, writer, NULL));
    return rw_token_writer_finish(writer);
}

TEST(a_folder_of_archives)
{
    /* Each holds "1\n". */
    static const char zstd[] = "\x28\xb5\x2f\xfd\x20\x02\x11\x00\x00\x31\x0a";
    static const char xz[] = "\xfd\x37\x7a\x58\x5a\x00\x00\x04\xe6\xd6\xb4\x46\x02\x00\x21\x01\x0c\x00\x00"
                             "\x00\x8f\x98\x41\x9c\x01\x00\x01\x31\x0a\x00\x00\x00\xe5\x4f\xb9\x2b\x3f\x09"
                             "\x10\x75\x00\x01\x1a\x02\xdc\x2e\xa5\x7e\x1f\xb6\xf3\x7d\x01\x00\x00\x00\x00"
                             "\x04\x59\x5a";
    static const char bzip2[] = "\x42\x5a\x68\x31\x31\x41\x59\x26\x53\x59\x32\x29\x21\xbd\x00\x00\x00\xc8\x00"
                                "\x00\x10\x20\x00\x20\x00\x21\x00\x82\xb1\x77\x24\x53\x85\x09\x03\x22\x92\x1b"
                                "\xd0";
    folder = testing_path("corpus");
    output = testing_path("scanned");
    testing_write("corpus/more/d.txt", "1\n");
    assert_ok(rwi_publish_file(testing_path("corpus/a.zst"), zstd, sizeof zstd - 1));
    assert_ok(rwi_publish_file(testing_path("corpus/b.xz"), xz, sizeof xz - 1));
    assert_ok(rwi_publish_file(testing_path("corpus/c.bz2"), bzip2, sizeof bzip2 - 1));
    fail_each_allocation((scenario){.attempt = scan_folder, .inspect = find_tokens_whole});
}

static rw_status plan_machine(rw_comm *unused)
{
    (void)unused;
    rw_gpus_options driver = RW_GPUS_OPTIONS_INIT;
    driver.nvml_library = FAKE_NVML;
    MAKE(rw_gpus, gpus, rw_gpus_create(&driver, &gpus), rw_gpus_destroy);
    observe_text(gpus->source);
    observe_text(gpus->peer_to_peer.reason);
    for (size_t i = 0; i < gpus->warning_count; i++)
        observe_text(gpus->warnings[i].message);
    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    options.xml_path = TWO_SOCKETS;
    MAKE(rw_topology, topology, rw_topology_create(&options, &topology), rw_topology_destroy);
    MAKE(rw_plan, plan, rw_plan_create(topology, 2, RW_BIND_EXCLUSIVE, &plan), rw_plan_destroy);
    observe_text(plan->ranks[1]->cpu_list);
    return RW_OK;
}

TEST(hw)
{
    setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1); /* Loading them would be most of this test's time. */
    setenv("FAKE_NVML", "gpus=3;handle.0=15", 1);
    setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
    fail_each_allocation((scenario){.attempt = plan_machine});
}

static rw_status time_and_record(rw_comm *comm)
{
    rw_timers_options timing = RW_TIMERS_OPTIONS_INIT;
    timing.comm = comm;
    MAKE(rw_timers, timers, rw_timers_create(&timing, &timers), rw_timers_destroy);
    RWI_TRY(rw_timers_start(timers, "step"));
    RWI_TRY(rw_timers_start(timers, rw_comm_rank(comm) ? "backward" : "forward"));
    RWI_TRY(rw_timers_stop(timers, rw_comm_rank(comm) ? "backward" : "forward"));
    RWI_TRY(rw_timers_stop(timers, "step"));
    const char *line;
    RWI_TRY(rw_timers_line(timers, NULL, &line));
    observe_number(strstr(line, "ward: ") != NULL);
    MAKE(rw_timer_report, report, rw_timers_report(timers, NULL, &report), rw_timer_report_destroy);
    MAKE(char, table, rw_timer_report_text(report, RW_REPORT_TABLE, &table), rw_free);
    observe_number(table && strstr(table, "forward") && strstr(table, "backward"));

    rw_tensorboard_options writing = RW_TENSORBOARD_OPTIONS_INIT;
    writing.comm = comm;
    MAKE(rw_tensorboard, board, rw_tensorboard_create(folder, &writing, &board), rw_tensorboard_destroy);
    RWI_TRY(rw_tensorboard_rewind(board, 0));
    RWI_TRY(rw_timer_report_write(report, board, 1));
    RWI_TRY(rw_tensorboard_histogram(board, "weights", RW_FLOAT32, (float[]){1, 2, 4}, 3, 0, 1));
    RWI_TRY(rw_tensorboard_text(board, "note", "text", 1));
    RWI_TRY(rw_tensorboard_sync(board));
    observe_number(rw_tensorboard_statistics(board).written);
    return RW_OK;
}

TEST(metrics)
{
    folder = testing_path("board");
    fail_each_allocation((scenario){.attempt = time_and_record, .ranks = 2, .prepare = empty_folder});
}

static const rw_option table[] = {
    {"rate", RW_OPTION_REAL, "0.5", .marks = RW_OPTION_CHANGES_RESULTS, .aliases = "lr", .above = "0"},
    {"fast", RW_OPTION_FLAG, .negations = "slow"},
    {"kind", RW_OPTION_CHOICE, "adam", .choices = "adam sgd"},
    {"sizes", RW_OPTION_INTEGERS, .min = "1"},
    {"paths", RW_OPTION_TEXTS, .group = "Files"},
    {"note", RW_OPTION_TEXT, .marks = RW_OPTION_PER_RANK},
};

static rw_status resolve_options(rw_comm *comm)
{
    static char long_note[9000]; /* Longer than the first buffer of a stream in memory. */
    if (rw_comm_rank(comm) == 0)
        memset(long_note, 'n', sizeof long_note - 1);
    MAKE(rw_options, options, rw_options_create(&options), rw_options_destroy);
    RWI_TRY(RW_OPTIONS_DECLARE(options, table));
    const char *arguments[] = {"--options-file", first_file, "--lr=1e-3", "--paths", "a", "b", "--other"};
    RWI_TRY(rw_options_parse(options, arguments, RWI_COUNT(arguments), RW_PARSE_KEEP_UNKNOWN));
    RWI_TRY(rw_options_set(options, "note", rw_comm_rank(comm) == 0 ? long_note : "short"));
    MAKE(rw_options, copy, rw_options_copy(options, &copy), rw_options_destroy);
    RWI_TRY(rw_options_agree(copy, comm));
    MAKE(char, json, rw_options_to_json(copy, &json), rw_free);
    observe_text(json);
    RWI_TRY(rw_options_compare(options, json, "the copy", NULL, 0));
    /* A page for people may lose a part when its buffer cannot grow. */
    RWI_TRY(rw_options_set(copy, "note", "short"));
    MAKE(char, help, rw_options_help(copy, "usage", &help), rw_free);
    observe_text(help);
    MAKE(char, description, rw_options_describe(copy, &description), rw_free);
    observe_text(description);

    RWI_TRY(rw_options_set_integer(copy, "rate", rw_comm_rank(comm) + 1));
    rw_status status = rw_options_agree(copy, comm);
    rank_expect(status != RW_OK);
    return status == RW_ERR_MISMATCH ? RW_OK : status;
}

TEST(options)
{
    first_file = testing_write("run.yaml", "sizes: &both [1, 2]\npaths: *both\nkind: 'sgd'\nfast: true\n");
    fail_each_allocation((scenario){.attempt = resolve_options, .ranks = 2, .is_long = true});
}

static const rw_option text_table[] = {
    {"steps", RW_OPTION_INTEGERS, .min = "1"},
    {"shard-files", RW_OPTION_TEXTS, .marks = RW_OPTION_CHANGES_RESULTS},
    {"cache-dir", RW_OPTION_TEXT, .default_value = "$NO_SUCH_VARIABLE/cache"},
    {"hf-token", RW_OPTION_TEXT, .default_value = "made-up"},
};

static rw_status read_sources(rw_comm *unused)
{
    (void)unused;
    MAKE(rw_options, options, rw_options_create(&options), rw_options_destroy);
    RWI_TRY(RW_OPTIONS_DECLARE(options, text_table));
    RWI_TRY(rw_options_read_file(options, first_file));
    MAKE(rw_options, copy, rw_options_copy(options, &copy), rw_options_destroy);
    MAKE(char, json, rw_options_to_json(copy, &json), rw_free);
    observe_text(json);
    RWI_TRY(rw_options_compare(options, json, "the copy", NULL, 0));
    rw_status status = rw_options_check(copy);
    rank_expect(status != RW_OK);
    return status == RW_ERR_INVALID ? RW_OK : status;
}

TEST(merges_paths_and_credentials)
{
    first_file = testing_write("run.yaml", "a: &a {steps: 1 2}\n<<: [*a, {steps: 3}]\n"
                                           "b: {shard-files: [~/a, '${PATH}/b', 'db://me:made-up@host']}\n");
    fail_each_allocation((scenario){.attempt = read_sources});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(base),
        cmocka_unit_test(text),
        cmocka_unit_test(token_files),
        cmocka_unit_test(token_data_sets),
        cmocka_unit_test(a_folder_of_archives),
        cmocka_unit_test(hw),
        cmocka_unit_test(metrics),
        cmocka_unit_test(options),
        cmocka_unit_test(merges_paths_and_credentials),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
