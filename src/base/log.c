#include "base/log.h"

#include "base/printable.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const char *const level_names[] = {"off", "warning", "info", "debug"};

static rw_log_level chosen_level = RW_LOG_OFF;
static rw_log_sink chosen_sink;
static void *chosen_context;

static pthread_once_t variable_once = PTHREAD_ONCE_INIT;
static int variable_level = -1;

static void emit(rw_log_level level, const char *message)
{
    rwi_printable_text line = rwi_printable(message);
    if (chosen_sink)
        chosen_sink(chosen_context, level, line.text);
    else
        fprintf(stderr, "rankwise: %s: %s\n", level_names[level], line.text);
}

static void read_variable(void)
{
    const char *value = getenv("RANKWISE_LOG");
    if (!value || !*value)
        return;
    for (int level = RW_LOG_OFF; level <= RW_LOG_DEBUG; level++) {
        if (strcasecmp(value, level_names[level]) == 0) {
            variable_level = level;
            return;
        }
    }
    variable_level = RW_LOG_WARNING;
    char message[160];
    snprintf(message, sizeof message, "RANKWISE_LOG is \"%.40s\"; use off, warning, info or debug", value);
    emit(RW_LOG_WARNING, message);
}

void rw_log_set_sink(rw_log_level level, rw_log_sink sink, void *context)
{
    chosen_level = level;
    chosen_sink = sink;
    chosen_context = context;
}

bool rwi_log_enabled(rw_log_level level)
{
    pthread_once(&variable_once, read_variable);
    return (int)level <= (variable_level >= 0 ? variable_level : (int)chosen_level);
}

void rwi_log(rw_log_level level, const char *format, ...)
{
    if (!rwi_log_enabled(level))
        return;
    char message[RWI_MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    emit(level, message);
}
