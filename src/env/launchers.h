/* What each launcher calls things. */
#ifndef RWI_ENV_LAUNCHERS_H
#define RWI_ENV_LAUNCHERS_H

#include "env/reader.h"

typedef enum rwi_field {
    RWI_RANK,
    RWI_WORLD_SIZE,
    RWI_LOCAL_RANK,
    RWI_LOCAL_SIZE,
    RWI_NODE_RANK,
    RWI_NODE_COUNT,
    RWI_FIELD_COUNT,
} rwi_field;

/* What one launcher says. */
typedef struct rwi_claim {
    rwi_fact facts[RWI_FIELD_COUNT];
    const char *first_host; /* Rank 0's, or NULL. */
} rwi_claim;

/* Lists of variables end at a NULL, and the first that is set counts. */
typedef struct rwi_launcher {
    const char *name;
    const char *markers[3]; /* Any of these shows that the launcher is there. */
    const char *fields[RWI_FIELD_COUNT][4];
    const char *job_id[3];
    bool describes_allocations; /* Its sizes and nodes are set in a job script too, which is one process. */
    /* For what a table cannot say. Either may be NULL. */
    bool (*has_started_ranks)(rwi_reader *reader);
    rw_status (*complete)(rwi_reader *reader, rwi_claim *claim);
} rwi_launcher;

extern const rwi_launcher rwi_override, rwi_torchrun, rwi_plain_variables, rwi_lightning;

/* Fails if Kubeflow has described several pods to a torchrun that nobody started. */
RW_NODISCARD rw_status rwi_refuse_pods_without_torchrun(rwi_reader *reader);

/* The launchers that may enclose those four, innermost first. The last has no name. */
extern const rwi_launcher rwi_process_managers[];

#endif
