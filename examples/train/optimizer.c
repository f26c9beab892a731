#include "optimizer.h"

#include "check.h"

#include <math.h>
#include <stdlib.h>

#define BETA_1 0.9f
#define BETA_2 0.99f
#define EPSILON 1e-8f

rw_status optimizer_create(optimizer *self, optimizer_config config, const model *network, rw_comm *tp_comm)
{
    *self = (optimizer){.config = config,
                        .mean = calloc(network->weight_count, sizeof(float)),
                        .mean_square = calloc(network->weight_count, sizeof(float))};
    if (!self->mean || !self->mean_square)
        FAIL(RW_ERR_NOMEM, "out of memory for the optimizer's state; lower --hidden-size");
    return rw_tree_sum_create(tp_comm, RW_FLOAT64, 1, &self->norm_sum);
}

void optimizer_destroy(optimizer *self)
{
    rw_tree_sum_destroy(self->norm_sum);
    free(self->mean);
    free(self->mean_square);
}

static double sum_squares(const float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sum;
}

/* A sum for each rank's shard would depend on the layout. A sum for each slab does not. */
static rw_status global_norm(optimizer *self, const model *network, const float *gradient, double *norm)
{
    double replicated = 0, by_slab[SLABS] = {0}, in_slabs;
    for (const parameter *p = network->parameters; p < network->parameters + network->parameter_count; p++) {
        size_t slab_count = p->count / (size_t)network->slabs.count;
        for (int64_t slab = 0; p->in_slabs && slab < network->slabs.count; slab++)
            by_slab[slab] += sum_squares(gradient + p->offset + (size_t)slab * slab_count, slab_count);
        if (!p->in_slabs)
            replicated += sum_squares(gradient + p->offset, p->count);
    }
    const void *leaves[SLABS] = {&by_slab[0], &by_slab[1], &by_slab[2], &by_slab[3]};
    TRY(rw_tree_sum_reduce(self->norm_sum, network->slabs, leaves, &in_slabs));
    *norm = sqrt(replicated + in_slabs);
    return RW_OK;
}

/* A linear rise, then a fall with the square root. It ignores the run's length, so a run can be extended. */
static float learning_rate(const optimizer *self, double step)
{
    double progress = step / (double)self->config.warmup_steps;
    return (float)(self->config.learning_rate * (progress < 1 ? progress : 1 / sqrt(progress)));
}

rw_status optimizer_step(optimizer *self, model *network, const float *gradient, uint64_t index, double *norm)
{
    TRY(global_norm(self, network, gradient, norm));
    double step = (double)index + 1, max_norm = self->config.max_norm;
    float clip = max_norm > 0 && *norm > max_norm ? (float)(max_norm / *norm) : 1;
    float rate = learning_rate(self, step);
    float mean_scale = (float)(1 / (1 - pow(BETA_1, step))),
          square_scale = (float)(1 / (1 - pow(BETA_2, step)));

    for (const parameter *p = network->parameters; p < network->parameters + network->parameter_count; p++) {
        float kept = p->is_bias ? 1 : 1 - rate * (float)self->config.weight_decay;
        for (size_t i = p->offset; i < p->offset + p->count; i++) {
            float clipped = gradient[i] * clip;
            self->mean[i] = BETA_1 * self->mean[i] + (1 - BETA_1) * clipped;
            self->mean_square[i] = BETA_2 * self->mean_square[i] + (1 - BETA_2) * clipped * clipped;
            float update =
                self->mean[i] * mean_scale / (sqrtf(self->mean_square[i] * square_scale) + EPSILON);
            network->weights[i] = network->weights[i] * kept - rate * update;
        }
    }
    return RW_OK;
}
