/* A limit of the token writer that no corpus of a test's size reaches. */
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_llmc_file_refuses_more_tokens_than_its_header_can_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
