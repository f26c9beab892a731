/* The C interface. The Python tests hold the same code against the tables in tests/vectors. */
#include "testing.h"

#include <rankwise/env.h>

#include <jansson.h>
#include <stdio.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MAX_VARIABLES 48

static void assert_hosts(const char *list, const char *expected)
{
    char **hosts, joined[256] = "";
    size_t count;
    assert_ok(rw_hostlist_expand(list, &hosts, &count));
    for (size_t i = 0; i < count; i++)
        snprintf(joined + strlen(joined), sizeof joined - strlen(joined), "%s%s", i ? " " : "", hosts[i]);
    rw_free(hosts);
    assert_string_equal(joined, expected);
}

TEST(host_lists_expand)
{
    assert_hosts("a", "a");
    assert_hosts("a,n[1,03-04],b\n", "a n1 n03 n04 b");
    assert_hosts("n[9-11]", "n9 n10 n11");
    assert_hosts("n[098-100].ib", "n098.ib n099.ib n100.ib");
    assert_hosts("r[1-2]-n[01-02],z", "r1-n01 r1-n02 r2-n01 r2-n02 z");
}

TEST(bad_and_vast_host_lists_are_refused)
{
    static const char *const malformed[] = {"",       ",",       "n[",       "n]",
                                            "n[]",    "n[1-]",   "n[1,]",    "n[a-b]",
                                            "n[2-1]", "n[1[2]]", "n[1-2-3]", "n[1234567890123456789]"};
    char **hosts, long_name[300] = "";
    size_t count;
    for (size_t i = 0; i < COUNT(malformed); i++)
        assert_fails(rw_hostlist_expand(malformed[i], &hosts, &count), RW_ERR_INVALID, "host list");
    memset(long_name, 'x', sizeof long_name - 1);
    assert_fails(rw_hostlist_expand(long_name, &hosts, &count), RW_ERR_INVALID, "255 bytes");
    assert_fails(rw_hostlist_expand("n[0-999999999999999999]", &hosts, &count), RW_ERR_OVERFLOW, "65536");
    assert_fails(rw_hostlist_expand("n[1-256]-[1-256],x", &hosts, &count), RW_ERR_OVERFLOW, "65536");
    assert_null(hosts);
    assert_ok(rw_hostlist_expand("n[1-256]-[1-256]", &hosts, &count));
    assert_string_equal(hosts[RW_HOSTLIST_MAX_HOSTS - 1], "n256-256");
    rw_free(hosts);
}

static void count_warning(void *count, rw_log_level level, const char *message)
{
    *(int *)count += level == RW_LOG_WARNING && strstr(message, "skipping") && !strstr(message, "secret");
}

TEST(unsafe_variables_are_skipped_with_a_warning_or_quoted)
{
    const rw_variable variables[] = {{"A", "1"}, {"B", "it's $(secret)"}, {"1C", "x"}, {"D", ""}};
    int warnings = 0;
    char *text;
    unsetenv("RANKWISE_LOG");
    rw_log_set_sink(RW_LOG_WARNING, count_warning, &warnings);
    assert_ok(rw_env_format(variables, COUNT(variables), RW_ENV_PLAIN, &text));
    rw_log_set_sink(RW_LOG_OFF, NULL, NULL);
    assert_string_equal(text, "A=1\n");
    assert_int_equal(warnings, 3);
    rw_free(text);
    assert_ok(rw_env_format(variables, COUNT(variables), RW_ENV_EXPORT, &text));
    assert_string_equal(text, "export A=1\nexport B='it'\\''s $(secret)'\nexport D=''\n");
    rw_free(text);
}

TEST(values_fall_back_or_name_their_variable)
{
    static const char *const names[] = {"TEST_UNSET", "TEST_A", "TEST_B"}, *const choices[] = {"no", "bf16"};
    setenv("TEST_A", "-1", 1);
    setenv("TEST_B", " 7\n", 1);
    int64_t number;
    assert_ok(rw_env_int(names, 3, 99, &number));
    assert_int_equal(number, 7);
    assert_ok(rw_env_int(names, 2, 99, &number));
    assert_int_equal(number, 99);
    bool flag;
    assert_ok(rw_env_flag("TEST_UNSET", true, &flag));
    assert_true(flag);
    assert_fails(rw_env_flag("TEST_A", true, &flag), RW_ERR_INVALID, "TEST_A is \"-1\"");
    const char *choice;
    assert_ok(rw_env_choice("TEST_UNSET", "no", choices, 2, &choice));
    assert_string_equal(choice, "no");
    assert_fails(rw_env_choice("TEST_A", "no", choices, 2, &choice), RW_ERR_INVALID, "one of: no, bf16");
}

TEST(libraries_are_matched_by_their_whole_names)
{
    assert_true(rw_library_is_loaded("cmocka") && rw_library_is_loaded("libcmocka") &&
                rw_library_is_loaded("libcmocka.so") && rw_library_is_loaded("libcmocka.so.0"));
    assert_false(rw_library_is_loaded("cmock") || rw_library_is_loaded("mocka") ||
                 rw_library_is_loaded("libcmocka.so.9") || rw_library_is_loaded("") ||
                 rw_library_is_loaded(NULL));
}

/* Whatever the variables, discovery either fails cleanly or gives a rank inside its world. */
static void discover_consistently(const char *const *environment)
{
    rw_launch *launch;
    if (rw_launch_discover(environment, &launch) != RW_OK) {
        assert_null(launch);
        return;
    }
    assert_in_range(launch->rank, 0, launch->world_size - 1);
    assert_true(launch->local_world_size == RW_UNKNOWN || launch->local_rank < launch->local_world_size);
    rw_variable *variables;
    size_t count;
    assert_ok(rw_launch_variables(launch, &variables, &count));
    assert_string_equal(variables[0].name, "RANK");
    assert_int_equal(strtol(variables[0].value, NULL, 10), launch->rank);
    rw_free(variables);
    rw_launch_destroy(launch);
}

TEST(damaging_any_variable_of_any_launcher_is_safe)
{
    static const char *const damage[] = {"",  "0",   "-7", "2147483647", "4294967296",
                                         "x", "1(x", "[",  "[1]",        "\xff,"};
    json_t *cases = json_load_file(TEST_VECTORS "/launchers.json", 0, NULL);
    assert_true(json_array_size(cases) > 30);
    for (size_t index = 0; index < json_array_size(cases); index++) {
        json_t *variables = json_object_get(json_array_get(cases, index), "env"), *value;
        char entries[MAX_VARIABLES][96], damaged[96];
        const char *environment[MAX_VARIABLES + 1] = {0}, *name;
        size_t count = 0;
        json_object_foreach(variables, name, value)
        {
            snprintf(entries[count], sizeof entries[0], "%s=%s", name, json_string_value(value));
            environment[count] = entries[count];
            count++;
        }
        for (size_t i = 0; i < count; i++) {
            environment[i] = damaged;
            for (size_t j = 0; j < COUNT(damage); j++) {
                snprintf(damaged, sizeof damaged, "%.*s=%s", (int)strcspn(entries[i], "="), entries[i],
                         damage[j]);
                discover_consistently(environment);
            }
            environment[i] = entries[i];
        }
    }
    json_decref(cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_lists_expand),
        cmocka_unit_test(bad_and_vast_host_lists_are_refused),
        cmocka_unit_test(unsafe_variables_are_skipped_with_a_warning_or_quoted),
        cmocka_unit_test(values_fall_back_or_name_their_variable),
        cmocka_unit_test(libraries_are_matched_by_their_whole_names),
        cmocka_unit_test(damaging_any_variable_of_any_launcher_is_safe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
