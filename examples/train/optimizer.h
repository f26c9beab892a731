/* AdamW, with gradient clipping by the global norm. */
#ifndef TRAIN_OPTIMIZER_H
#define TRAIN_OPTIMIZER_H

#include "model.h"

typedef struct optimizer_config {
    double learning_rate, weight_decay, max_norm;
    int64_t warmup_steps;
} optimizer_config;

typedef struct optimizer {
    optimizer_config config;
    float *mean, *mean_square; /* Laid out like the weights. */
    rw_tree_sum *norm_sum;
} optimizer;

/* optimizer_destroy() is due even after a failure. */
rw_status optimizer_create(optimizer *self, optimizer_config config, const model *network, rw_comm *tp_comm);
void optimizer_destroy(optimizer *self);

/* Takes step number `index`, and gives the gradient's norm. Collective over the tensor-parallel ranks. */
rw_status optimizer_step(optimizer *self, model *network, const float *gradient, uint64_t index,
                         double *norm);

#endif
