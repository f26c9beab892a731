/* Runs a scenario once for each of its allocations, with that one failing; and again with all from it on.
 *
 * Each attempt must succeed, or fail with RW_ERR_NOMEM and a message about memory (RW_ERR_COMM on other
 * ranks). What it observed must be what an undisturbed attempt does, as far as it got. It may leak no block
 * or file. */
#ifndef TESTS_ALLOCATION_SCENARIO_H
#define TESTS_ALLOCATION_SCENARIO_H

#include "ranks.h"
#include "testing.h"

#include "base/memory.h"

#include <rankwise/rankwise.h>

#define SCENARIO_MAX_RANKS 3

typedef struct scenario {
    rw_status (*attempt)(rw_comm *comm); /* `comm` is NULL unless there are `ranks`. */
    int ranks;
    /* Optional, and run with memory to spare before and after each attempt. */
    void (*prepare)(void);
    rw_status (*inspect)(rw_status outcome);
    /* For a long one: fails only the first allocation that each chain of calls makes, unless
     * RANKWISE_TEST_EVERY_ALLOCATION is set, as test_every_allocation.py does. */
    bool is_long;
} scenario;

void fail_each_allocation(scenario plan);

/* One attempt, which must succeed. */
void run_undisturbed(scenario plan);

void observe(const void *data, size_t bytes);
void observe_text(const char *text);
void observe_number(uint64_t number);

/* Observes the text, and rw_free()s it. */
void observe_and_free(char *text);

/* An attempt's handles are released when it returns, the latest first. */
void release_later(void (*release)(void *), void *handle);

/* Declares `type *name`, fills it by `call`, and has `destroy` run on it when the attempt ends. */
#define MAKE(type, name, call, destroy)                                                                      \
    type *name = NULL;                                                                                       \
    RWI_TRY(call);                                                                                           \
    release_later((void (*)(void *))(destroy), name)

void remove_tree(const char *path);

/* Replaces `to` with a tree of hard links to the files of `from`, but of copies of those that a run changes.
 */
void copy_tree(const char *from, const char *to);

#endif
