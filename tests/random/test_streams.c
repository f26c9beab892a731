/* Named streams from C, over a generator that can fail. tests/python/test_streams.py covers the rest. */
#include "testing.h"

#include <rankwise/random.h>

typedef struct generator {
    uint64_t state;
    int calls, failing_call;
} generator;

static rw_status count_call(generator *own)
{
    return ++own->calls == own->failing_call ? rw_set_error(RW_ERR_SYSTEM, "the device is lost") : RW_OK;
}

static rw_status set_state(void *context, const void *state, size_t bytes)
{
    generator *own = context;
    rw_status status = count_call(own);
    if (status == RW_OK)
        memcpy(&own->state, state, bytes);
    return status;
}

static rw_status seed(void *context, rw_key key)
{
    return set_state(context, &(uint64_t){rw_key_to_seed(key)}, sizeof(uint64_t));
}

static rw_status get_state(void *context, const void **state, size_t *bytes)
{
    generator *own = context;
    *state = &own->state;
    *bytes = sizeof own->state;
    return count_call(own);
}

static rw_streams *two_streams(generator *own)
{
    rw_streams *streams;
    assert_ok(rw_streams_create(&(rw_generator){own, seed, get_state, set_state}, &streams));
    assert_ok(rw_streams_add(streams, "a", rw_key_from_seed(1)));
    assert_ok(rw_streams_add(streams, "b", rw_key_from_seed(2)));
    return streams;
}

TEST(deep_scopes_each_continue_their_stream)
{
    generator own = {.state = 7};
    rw_streams *streams = two_streams(&own);
    uint64_t next[2] = {rw_key_to_seed(rw_key_from_seed(1)), rw_key_to_seed(rw_key_from_seed(2))};
    for (int depth = 0; depth < 1000; depth++) {
        assert_ok(rw_streams_enter(streams, depth % 3 ? "b" : "a"));
        assert_int_equal(own.state++, next[depth % 3 != 0]++);
    }
    for (int depth = 999; depth >= 0; depth--) {
        assert_string_equal(rw_streams_current(streams), depth % 3 ? "b" : "a");
        assert_int_equal(own.state++, next[depth % 3 != 0]++);
        assert_ok(rw_streams_leave(streams));
    }
    assert_int_equal(own.state, 7);
    assert_fails(rw_streams_leave(streams), RW_ERR_STATE, "no scope to leave");
    rw_streams_destroy(streams);
}

TEST(a_failing_callback_leaves_no_scope_open)
{
    /* Entering gets and seeds; leaving gets and sets. Only a failure of the last can lose the outer state. */
    for (int call = 1; call <= 4; call++) {
        generator own = {.state = 7, .failing_call = call};
        rw_streams *streams = two_streams(&own);
        rw_status status = rw_streams_enter(streams, "a");
        assert_int_equal(status == RW_OK, call > 2);
        assert_fails(status == RW_OK ? rw_streams_leave(streams) : status, RW_ERR_SYSTEM, "device is lost");
        assert_null(rw_streams_current(streams));
        assert_int_equal(own.state == 7, call < 4);
        rw_streams_destroy(streams);
    }
}

TEST(every_truncated_save_is_refused_and_changes_nothing)
{
    generator own = {0};
    rw_streams *streams = two_streams(&own);
    assert_ok(rw_streams_enter(streams, "a"));
    assert_ok(rw_streams_leave(streams));
    char *saved, *after;
    assert_ok(rw_streams_save(streams, &saved));
    for (size_t length = 0; saved[length]; length++) {
        char cut = saved[length];
        saved[length] = '\0';
        assert_fails(rw_streams_restore(streams, saved), RW_ERR_FORMAT, "cannot restore");
        /* One changed character either is refused or gives some valid set. */
        saved[length] = 'g';
        rw_streams *other = two_streams(&own);
        if (rw_streams_restore(other, saved) == RW_OK)
            assert_int_equal(rw_streams_count(other), 2);
        rw_streams_destroy(other);
        saved[length] = cut;
    }
    assert_ok(rw_streams_save(streams, &after));
    assert_string_equal(after, saved);
    rw_free(saved);
    rw_free(after);
    rw_streams_destroy(streams);
}

TEST(bad_arguments_are_named)
{
    rw_streams *streams;
    assert_fails(rw_streams_create(&(rw_generator){.seed = seed}, &streams), RW_ERR_INVALID,
                 "lacks a callback");
    assert_null(streams);
    assert_ok(rw_streams_create(NULL, &streams));
    assert_fails(rw_streams_enter(streams, NULL), RW_ERR_INVALID, "name");
    assert_fails(rw_streams_enter(streams, "absent"), RW_ERR_NOT_FOUND, "\"absent\"");
    assert_ok(rw_streams_add(streams, "\xFF", rw_key_from_seed(1)));
    char *saved;
    assert_fails(rw_streams_save(streams, &saved), RW_ERR_INVALID, "UTF-8");
    assert_null(saved);
    rw_streams_destroy(streams);
    rw_streams_destroy(NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deep_scopes_each_continue_their_stream),
        cmocka_unit_test(a_failing_callback_leaves_no_scope_open),
        cmocka_unit_test(every_truncated_save_is_refused_and_changes_nothing),
        cmocka_unit_test(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
