/* Folders of archives through the threads of rw_tokenize(), and through rw_corpus_scan(). The texts count
 * upward, so that any id out of its place shows. */
#include "testing.h"

#include "base/file.h"

#include <rankwise/tokens.h>

#include <bzlib.h>
#include <dirent.h>
#include <lzma.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#define IDS_PER_LINE 10
#define SMALL_LINES 40
#define LARGE_LINES 30000 /* Four chunks. */
#define FILES 24
#define VOCAB_SIZE 10000000

static const char *const endings[] = {"zst", "gz", "xz", "bz2", "txt"};
static int32_t id_count;
static rw_tokenizer *null_tokenizer;

static void write_archive(const char *path, size_t kind, char *text, size_t bytes)
{
    size_t room = 2 * bytes + 1000, packed_bytes = 0;
    char *packed = malloc(room);
    assert_non_null(packed);
    if (kind == 0) {
        packed_bytes = ZSTD_compress(packed, room, text, bytes, 1);
    } else if (kind == 1) {
        z_stream gzip = {.next_in = (Bytef *)text,
                         .avail_in = (uInt)bytes,
                         .next_out = (Bytef *)packed,
                         .avail_out = (uInt)room};
        assert_int_equal(deflateInit2(&gzip, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_HUFFMAN_ONLY), Z_OK);
        assert_int_equal(deflate(&gzip, Z_FINISH), Z_STREAM_END);
        packed_bytes = gzip.total_out;
        deflateEnd(&gzip);
    } else if (kind == 2) {
        assert_int_equal(lzma_easy_buffer_encode(0, LZMA_CHECK_CRC64, NULL, (uint8_t *)text, bytes,
                                                 (uint8_t *)packed, &packed_bytes, room),
                         LZMA_OK);
    } else if (kind == 3) {
        unsigned length = (unsigned)room;
        assert_int_equal(BZ2_bzBuffToBuffCompress(packed, &length, text, (unsigned)bytes, 1, 0, 0), BZ_OK);
        packed_bytes = length;
    } else {
        memcpy(packed, text, packed_bytes = bytes);
    }
    assert_ok(rwi_publish_file(path, packed, packed_bytes));
    free(packed);
}

static const char *shard(size_t number)
{
    char name[64];
    snprintf(name, sizeof name, "corpus/%02zu.%s", number, endings[number % 5]);
    return testing_path(name);
}

static int make_corpus(void **state)
{
    (void)state;
    static char text[LARGE_LINES * IDS_PER_LINE * 8 + 1];
    testing_write("corpus/README.md", "No part of it.");
    for (size_t file = 0; file < FILES; file++) {
        bool is_large = file < 7 && file != 2 && file != 3;
        char *end = text;
        for (int i = 1; i <= (is_large ? LARGE_LINES : SMALL_LINES) * IDS_PER_LINE; i++)
            end += sprintf(end, "%d%c", id_count++, i % IDS_PER_LINE ? ' ' : '\n');
        write_archive(shard(file), file % 5, text, (size_t)(end - text));
    }
    rw_tokenizer_options options = RW_TOKENIZER_OPTIONS_INIT;
    options.type = "NullTokenizer";
    options.vocab_size = VOCAB_SIZE;
    return rw_tokenizer_create(&options, &null_tokenizer) == RW_OK ? 0 : 1;
}

static int release_tokenizer(void **state)
{
    (void)state;
    rw_tokenizer_destroy(null_tokenizer);
    return 0;
}

static void assert_counts_upward(const char *prefix, uint64_t documents)
{
    rw_tokens *tokens;
    assert_ok(rw_tokens_open(prefix, &tokens));
    assert_int_equal(rw_tokens_count(tokens), id_count);
    assert_int_equal(rw_tokens_document_count(tokens), documents);
    const int32_t *ids = rw_tokens_data(tokens);
    int32_t in_place = 0;
    while (in_place < id_count && ids[in_place] == in_place)
        in_place++;
    assert_int_equal(in_place, id_count);
    rw_tokens_close(tokens);
}

static size_t open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    assert_non_null(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

TEST(any_threads_keep_the_order)
{
    const char *folder = testing_path("corpus"), *prefix = testing_path("corpus/out");
    size_t descriptors = open_descriptors();
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    for (options.threads = 1; options.threads <= 27; options.threads *= 3) {
        options.input_format = RW_CORPUS_AUTO;
        assert_ok(rw_tokenize(null_tokenizer, &folder, 1, prefix, &options, NULL));
        assert_counts_upward(prefix, (uint64_t)id_count / IDS_PER_LINE);
        options.input_format = RW_CORPUS_WHOLE;
        assert_ok(rw_tokenize(null_tokenizer, &folder, 1, prefix, &options, NULL));
        assert_counts_upward(prefix, FILES);
    }
    assert_int_equal(open_descriptors(), descriptors);
}

TEST(the_first_failure_is_that_of_one_thread)
{
    const char *inputs[] = {shard(0),
                            shard(1),
                            testing_write("bad.txt", "1\nx\n"),
                            shard(5),
                            testing_write("cut.gz", "\x1F\x8B\x08"),
                            shard(6)};
    size_t descriptors = open_descriptors();
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    for (options.threads = 1; options.threads <= 9; options.threads *= 3) {
        options.skip_bad_lines = false;
        assert_true(rw_tokenize(null_tokenizer, inputs, 6, testing_path("none"), &options, NULL) != RW_OK);
        assert_non_null(strstr(rw_last_error(), "bad.txt, line 2"));
        assert_fails(rw_tokenize(null_tokenizer, inputs + 3, 3, testing_path("none"), &options, NULL),
                     RW_ERR_FORMAT, "cut.gz: it is truncated");
    }
    assert_int_equal(access(testing_path("none.bin"), F_OK), -1);
    assert_int_equal(open_descriptors(), descriptors);
}

static rw_status give_up(void *context, const rw_tokenize_report *report)
{
    (void)context;
    (void)report;
    return rw_set_error(RW_ERR_TIMEOUT, "enough");
}

static rw_status check_line(void *context, const rw_corpus_text *texts, size_t count)
{
    long *next = context;
    if (count != 1 || strtol(texts->data, NULL, 10) != *next)
        return rw_set_error(RW_ERR_INVALID, "out of place");
    *next += IDS_PER_LINE;
    return RW_OK;
}

TEST(work_behind_a_silent_pipe_can_be_abandoned)
{
    const char *inputs[] = {testing_path("pipe"), testing_path("corpus")};
    assert_int_equal(mkfifo(inputs[0], 0600), 0);
    size_t descriptors = open_descriptors();
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    options.threads = 3;
    options.progress = give_up;
    assert_fails(rw_tokenize(null_tokenizer, inputs, 2, testing_path("none"), &options, NULL), RW_ERR_TIMEOUT,
                 "enough");
    assert_fails(rw_corpus_scan(inputs, 2, &options, check_line, &(long){0}, NULL), RW_ERR_TIMEOUT, "enough");
    assert_int_equal(open_descriptors(), descriptors);
}

TEST(a_scan_visits_each_document_until_the_visitor_fails)
{
    const char *folder = testing_path("corpus");
    rw_tokenize_report report = RW_TOKENIZE_REPORT_INIT;
    long next = 0;
    assert_ok(rw_corpus_scan(&folder, 1, NULL, check_line, &next, &report));
    assert_int_equal(next, id_count);
    assert_int_equal(report.documents, id_count / IDS_PER_LINE);
    assert_int_equal(report.text_inputs, FILES);
    assert_int_equal(report.input_bytes, report.total_input_bytes);

    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    options.skip_bad_lines = true;
    assert_fails(rw_corpus_scan(&folder, 1, &options, check_line, &next, NULL), RW_ERR_INVALID,
                 "out of place");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_threads_keep_the_order),
        cmocka_unit_test(the_first_failure_is_that_of_one_thread),
        cmocka_unit_test(work_behind_a_silent_pipe_can_be_abandoned),
        cmocka_unit_test(a_scan_visits_each_document_until_the_visitor_fails),
    };
    return cmocka_run_group_tests(tests, make_corpus, release_tokenizer);
}
