/* What every C test includes. */
#ifndef TESTING_H
#define TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <rankwise/base.h>

#include <stdlib.h>
#include <string.h>

/* cmocka's failures leave by longjmp, which static analysis cannot see. */
#ifdef __clang_analyzer__
#undef assert_true
#undef assert_non_null
#define assert_true(condition) ((condition) ? (void)0 : abort())
#define assert_non_null(pointer) assert_true(pointer)
#endif

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Fails with the library's message unless the call succeeds. */
#define assert_ok(call) assert_true(testing_status_is((call), RW_OK, ""))

/* Fails unless the call returns `status` with `text` in its message. */
#define assert_fails(call, status, text) assert_true(testing_status_is((call), (status), (text)))

bool testing_status_is(rw_status actual, rw_status expected, const char *text);

/* A seeded generator for test inputs, unrelated to the library's. */
uint64_t testing_random(uint64_t *seed);

/* A path under this program's scratch directory, which is removed at exit. Valid until exit. */
const char *testing_path(const char *name);

/* Writes `text` to testing_path(name), making its directories, and returns the path. */
const char *testing_write(const char *name, const char *text);

#endif
