/* A report while it is being written. Each check adds to the page and to the JSON together. */
#ifndef RWI_INSPECT_EXAM_H
#define RWI_INSPECT_EXAM_H

#include "base/error.h"

#include <rankwise/inspect.h>

#include <jansson.h>
#include <stdio.h>

#define RWI_GIB (1024.0 * 1024 * 1024)

typedef struct rwi_exam {
    rw_doctor_report report;
    rw_launch *launch;     /* NULL if the variables make no sense. */
    rw_topology *topology; /* Of the CPUs that the process has now. NULL if it cannot be read. */
    const char *section;
    json_t *root, *findings;
    FILE *page;
    char *page_text;
    size_t page_bytes;
    bool out_of_memory;
} rwi_exam;

rwi_exam *rwi_exam_create(void);

/* Hands the report over, or destroys it and fails if memory ran out on the way. */
RW_NODISCARD rw_status rwi_exam_finish(rwi_exam *exam, rw_doctor_report **out);

/* Starts a section: `key` is a literal that names it in the JSON and in findings. */
void rwi_exam_section(rwi_exam *exam, const char *key, const char *title);

/* Takes `facts` as the section's JSON. */
void rwi_exam_facts(rwi_exam *exam, json_t *facts);

/* Takes `item`. */
void rwi_exam_append(rwi_exam *exam, json_t *list, json_t *item);

void rwi_exam_line(rwi_exam *exam, const char *label, const char *format, ...) RWI_PRINTF(3);
void rwi_exam_warn(rwi_exam *exam, const char *remedy, const char *format, ...) RWI_PRINTF(3);

/* Records the library's latest failure as an error. Its remedy is what follows "; ", or else `remedy`. */
void rwi_exam_failure(rwi_exam *exam, const char *remedy);

/* JSON's null stands for NULL, for empty text and for RW_UNKNOWN. */
json_t *rwi_json_text(const char *text);
json_t *rwi_json_known(int number);

/* The string under `key`, or "none". */
const char *rwi_text_at(const json_t *object, const char *key);

void rwi_check_launcher(rwi_exam *exam);
void rwi_check_hardware(rwi_exam *exam, const rw_gpus_options *gpus);
void rwi_check_plugins(rwi_exam *exam);
void rwi_check_shared_memory(rwi_exam *exam);

/* The GPU that this rank would use, or NULL. */
const rw_gpu *rwi_exam_own_gpu(const rwi_exam *exam);

/* What one rank tells the others of itself. */
json_t *rwi_describe_rank(rwi_exam *exam);

/* Names the ranks that differ or collide, given each one's description in rank order. */
void rwi_compare_ranks(rwi_exam *exam, json_t *ranks);

#endif
