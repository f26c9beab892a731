#include "heap.h"

#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define MAX_MODULES 64
#define MAX_FRAMES 32
#define MAX_SURVEYED 16384

/* NOLINTBEGIN(bugprone-reserved-identifier): glibc and the sanitizers choose these names. */
#ifdef TEST_SANITIZED
#define REAL(name) __interceptor_##name
#else
#define REAL(name) __libc_##name
#endif
void *REAL(malloc)(size_t bytes), *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *memory, size_t bytes), *REAL(memalign)(size_t alignment, size_t bytes);
void REAL(free)(void *memory);
/* NOLINTEND(bugprone-reserved-identifier) */

typedef struct module {
    uintptr_t start, end;
    bool is_libc;
} module;

static module modules[MAX_MODULES];
static int module_count;
static _Thread_local int own_role = HEAP_HELPER;
static atomic_int doomed_role = HEAP_BYSTANDER;
static atomic_long until_doom, live_blocks;
static bool dooms_onward;
static void *refusal[MAX_FRAMES];
static int refusal_frames;
static atomic_bool is_surveying;
static uint64_t call_chains[MAX_SURVEYED];
static atomic_long surveyed;

/* hwloc and Jansson do not check every allocation, and the dynamic loader ends the process when one fails. */
static int list_module(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    static const char *const checked[] = {"/libc.so",     "/libyaml", "/libz.so",
                                          "/libutf8proc", "/libasan", "/libtsan"};
    bool is_checked = !*info->dlpi_name;
    for (size_t i = 0; i < sizeof checked / sizeof *checked; i++)
        is_checked |= strstr(info->dlpi_name, checked[i]) != NULL;
    for (int i = 0; is_checked && i < info->dlpi_phnum && module_count < MAX_MODULES; i++) {
        uintptr_t start = info->dlpi_addr + info->dlpi_phdr[i].p_vaddr;
        if (info->dlpi_phdr[i].p_type == PT_LOAD && (info->dlpi_phdr[i].p_flags & PF_X))
            modules[module_count++] = (module){start, start + info->dlpi_phdr[i].p_memsz,
                                               strstr(info->dlpi_name, "/libc.so") != NULL};
    }
    return 0;
}

static const module *module_of(const void *code)
{
    for (int i = 0; i < module_count; i++) {
        if ((uintptr_t)code >= modules[i].start && (uintptr_t)code < modules[i].end)
            return &modules[i];
    }
    return NULL;
}

/* libc allocates for whoever calls it. */
static bool may_fail(const void *caller)
{
    const module *home = module_of(caller);
    if (!home || !home->is_libc)
        return home != NULL;
    void *frames[MAX_FRAMES];
    for (int count = backtrace(frames, MAX_FRAMES); count > 0; count--) {
        if (frames[count - 1] && !module_of(frames[count - 1]))
            return false;
    }
    return true;
}

static void note_call_chain(void)
{
    void *frames[MAX_FRAMES];
    uint64_t hash = 0;
    for (int count = backtrace(frames, MAX_FRAMES); count > 0; count--)
        hash = (hash ^ (uintptr_t)frames[count - 1]) * 0x9E3779B97F4A7C15u;
    long index = surveyed++;
    if (index < MAX_SURVEYED)
        call_chains[index] = hash;
}

static bool is_refused(const void *caller)
{
#ifdef TEST_SANITIZED
    if (own_role == HEAP_HELPER) /* A sanitizer allocates as each thread starts, and cannot do without. */
        return false;
#endif
    if (own_role != doomed_role || own_role == HEAP_BYSTANDER)
        return false;
    int role = heap_set_role(HEAP_BYSTANDER);
    bool counts = may_fail(caller);
    long left = counts ? --until_doom : 1;
    if (counts && is_surveying)
        note_call_chain();
    if (left == 0)
        refusal_frames = backtrace(refusal, MAX_FRAMES);
    heap_set_role(role);
    if (left > 0 || (left < 0 && !dooms_onward))
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *memory)
{
    live_blocks += memory != NULL;
    return memory;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORTED void *malloc(size_t bytes)
{
    return is_refused(__builtin_return_address(0)) ? NULL : counted(REAL(malloc)(bytes));
}

EXPORTED void *calloc(size_t count, size_t size)
{
    return is_refused(__builtin_return_address(0)) ? NULL : counted(REAL(calloc)(count, size));
}

EXPORTED void *realloc(void *memory, size_t bytes)
{
    if (is_refused(__builtin_return_address(0)))
        return NULL;
    return memory ? REAL(realloc)(memory, bytes) : counted(REAL(realloc)(NULL, bytes));
}

EXPORTED void *aligned_alloc(size_t alignment, size_t bytes)
{
    return is_refused(__builtin_return_address(0)) ? NULL : counted(REAL(memalign)(alignment, bytes));
}

EXPORTED int posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    *memory = is_refused(__builtin_return_address(0)) ? NULL : counted(REAL(memalign)(alignment, bytes));
    return *memory ? 0 : ENOMEM;
}

EXPORTED void free(void *memory)
{
    live_blocks -= memory != NULL;
    REAL(free)(memory);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

int heap_set_role(int role)
{
    int old = own_role;
    own_role = role;
    return old;
}

void heap_doom(int role, long number, bool onward)
{
    if (module_count == 0) {
        backtrace(refusal, MAX_FRAMES); /* The first call loads a library. */
        dl_iterate_phdr(list_module, NULL);
    }
    refusal_frames = 0;
    until_doom = number;
    dooms_onward = onward;
    doomed_role = role;
}

bool heap_reprieve(void)
{
    doomed_role = HEAP_BYSTANDER;
    is_surveying = false;
    return until_doom <= 0;
}

void heap_start_survey(void)
{
    surveyed = 0;
    is_surveying = true;
}

bool heap_is_repeat(long number)
{
    for (long earlier = 1; earlier < number && number <= surveyed && number <= MAX_SURVEYED; earlier++) {
        if (call_chains[earlier - 1] == call_chains[number - 1])
            return true;
    }
    return false;
}

void heap_print_refusal(void)
{
    backtrace_symbols_fd(refusal, refusal_frames, STDERR_FILENO);
}

long heap_live_blocks(void)
{
#ifdef TEST_SANITIZED
    return 0;
#else
    return live_blocks;
#endif
}

/* LeakSanitizer passes over the dynamic loader's blocks by their caller, which here is always this file. */
/* NOLINTBEGIN(bugprone-reserved-identifier): it chooses the name. */
EXPORTED const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:ld-linux";
}
/* NOLINTEND(bugprone-reserved-identifier) */
