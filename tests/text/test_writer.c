/* The public writer of token files, and limits that no corpus of a test's size reaches. */
#include "testing.h"

#include "tokens/writer.h"

#include <unistd.h>

TEST(an_llmc_file_refuses_more_tokens_than_its_header_can_count)
{
    rwi_token_writer *writer;
    uint16_t id = 1;
    assert_ok(rwi_token_writer_create(testing_path("out"), RW_TOKENS_LLMC, 2, &writer));
    assert_ok(rwi_token_writer_append(writer, &id, 1));
    assert_fails(rwi_token_writer_append(writer, &id, INT32_MAX), RW_ERR_OVERFLOW, "at most 2147483647");
    rwi_token_writer_destroy(writer);
    assert_int_equal(access(testing_path("out.bin"), F_OK), -1);
}

TEST(ids_of_any_length_come_back_as_their_documents)
{
    enum {
        LONG = 200000,
        SHORT_DOCUMENTS = 10000
    };
    static int32_t ids[LONG], found[LONG];
    for (int32_t vocab_size = 1000; vocab_size <= 100000; vocab_size *= 100) {
        uint64_t seed = 1, first, count;
        for (size_t i = 0; i < LONG; i++)
            ids[i] = (int32_t)(testing_random(&seed) % (uint64_t)vocab_size);
        rw_token_writer *writer;
        assert_ok(rw_token_writer_create(testing_path("ids"), RW_TOKENS_MEGATRON, vocab_size, &writer));
        assert_ok(rw_token_writer_add_sequences(writer, ids, (size_t[]){5, 0, LONG - 5, 0}, 4));
        for (size_t i = 0; i < SHORT_DOCUMENTS; i++)
            assert_ok(rw_token_writer_add(writer, ids + i, i % 3));
        assert_ok(rw_token_writer_finish(writer));
        rw_token_writer_destroy(writer);

        rw_tokens *tokens;
        assert_ok(rw_tokens_open(testing_path("ids"), &tokens));
        assert_int_equal(rw_tokens_document_count(tokens), 1 + SHORT_DOCUMENTS);
        for (size_t i = 0; i <= SHORT_DOCUMENTS; i++) {
            assert_ok(rw_tokens_document(tokens, i, &first, &count));
            assert_int_equal(count, i ? (i - 1) % 3 : LONG);
            assert_ok(rw_tokens_read(tokens, first, count, RW_INT32, found));
            assert_memory_equal(found, i ? ids + i - 1 : ids, count * sizeof *ids);
        }
        rw_tokens_close(tokens);
    }
}

TEST(a_refused_document_adds_nothing)
{
    rw_token_writer *writer;
    assert_fails(rw_token_writer_create(testing_path("few"), RW_TOKENS_LLMC, 0, &writer), RW_ERR_INVALID,
                 "vocab_size is 0");
    assert_ok(rw_token_writer_create(testing_path("few"), RW_TOKENS_LLMC, 10, &writer));
    const int32_t ids[] = {1, 10, -1};
    assert_fails(rw_token_writer_add(writer, ids, 2), RW_ERR_INVALID, "id 10, at index 1");
    assert_fails(rw_token_writer_add(writer, ids + 2, 1), RW_ERR_INVALID, "id -1, at index 0");
    assert_fails(rw_token_writer_add_sequences(writer, ids, (size_t[]){INT32_MAX, 1}, 2), RW_ERR_OVERFLOW,
                 "at most");
    assert_fails(rw_token_writer_add(writer, NULL, 1), RW_ERR_INVALID, "ids is NULL");
    assert_fails(rw_token_writer_finish(writer), RW_ERR_FORMAT, "no ids");
    assert_ok(rw_token_writer_add(writer, ids, 1));
    assert_int_equal(access(testing_path("few.bin"), F_OK), -1);
    assert_ok(rw_token_writer_finish(writer));
    assert_fails(rw_token_writer_add(writer, ids, 1), RW_ERR_STATE, "has finished");
    rw_token_writer_destroy(writer);
    rw_tokens *tokens;
    assert_ok(rw_tokens_open(testing_path("few"), &tokens));
    assert_int_equal(rw_tokens_count(tokens), 1);
    rw_tokens_close(tokens);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_llmc_file_refuses_more_tokens_than_its_header_can_count),
        cmocka_unit_test(ids_of_any_length_come_back_as_their_documents),
        cmocka_unit_test(a_refused_document_adds_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
