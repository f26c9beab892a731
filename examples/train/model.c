#include "model.h"

#include "check.h"

#include <cblas.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The parameters' order: these three, then three for each block. */
enum {
    EMBEDDING,
    HEAD,
    HEAD_BIAS,
    FIRST_BLOCK
};
enum {
    UP,
    UP_BIAS,
    DOWN,
    PER_BLOCK
};

/* Every matrix starts on such a boundary, since BLAS may round differently at another alignment. */
#define ALIGNMENT_FLOATS 16

static size_t row_count(const model *self)
{
    return (size_t)(self->config.samples * self->config.seq_length);
}

/* The floats in one activation: x, or one slab of a hidden layer, which is as wide. */
static size_t plane(const model *self)
{
    return row_count(self) * (size_t)self->config.width;
}

static size_t offset_in_block(const model *self, int64_t layer, int which, int64_t slab)
{
    const parameter *found = &self->parameters[FIRST_BLOCK + layer * PER_BLOCK + which];
    return found->offset + found->count / (size_t)self->slabs.count * (size_t)slab;
}

/* Setting up. */

static float *allocate(size_t count)
{
    size_t padded = (count / ALIGNMENT_FLOATS + 1) * ALIGNMENT_FLOATS;
    return aligned_alloc(ALIGNMENT_FLOATS * sizeof(float), padded * sizeof(float));
}

static rw_status check_config(model_config config, int tp_size)
{
    if (SLABS % tp_size != 0)
        FAIL(RW_ERR_INVALID,
             "--tensor-model-parallel-size is %d, but a hidden layer is %d slabs; use 1, 2 or 4", tp_size,
             SLABS);
    if (config.width % ALIGNMENT_FLOATS != 0)
        FAIL(RW_ERR_INVALID, "--hidden-size is %" PRId64 "; use a multiple of %d", config.width,
             ALIGNMENT_FLOATS);
    double rows = (double)config.samples * (double)config.seq_length;
    if (rows * (double)(config.vocab_size + SLABS * config.width) > INT_MAX)
        FAIL(RW_ERR_OVERFLOW,
             "a micro-batch of %" PRId64 " x %" PRId64
             " tokens overflows the sizes that BLAS takes; lower --micro-batch-size or --seq-length",
             config.samples, config.seq_length);
    return RW_OK;
}

/* A parameter of no columns is a bias. */
static rw_status declare(model *self, const rw_mesh *tp_mesh, int rank, int64_t layer, const char *name,
                         int64_t rows, int64_t columns)
{
    parameter *added = &self->parameters[self->parameter_count++];
    added->in_slabs = layer >= 0;
    added->is_bias = columns == 0;
    if (added->in_slabs)
        snprintf(added->name, sizeof added->name, "blocks.%" PRId64 ".%s", layer, name);
    else
        snprintf(added->name, sizeof added->name, "%s", name);
    rw_placement placement = added->in_slabs ? (rw_placement)RW_SHARD(0) : (rw_placement)RW_REPLICATE;
    TRY(rw_shard_create(tp_mesh, rank, (int64_t[]){rows, columns}, added->is_bias ? 1 : 2, &placement, 1,
                        &added->shard));
    added->offset = self->weight_count;
    added->count = (size_t)rw_shard_local_count(added->shard);
    self->weight_count += (added->count + ALIGNMENT_FLOATS - 1) / ALIGNMENT_FLOATS * ALIGNMENT_FLOATS;
    return RW_OK;
}

static rw_status declare_tensors(model *self, const rw_mesh *tp_mesh, int rank)
{
    int64_t vocab = self->config.vocab_size, width = self->config.width;
    TRY(declare(self, tp_mesh, rank, -1, "embedding.weight", vocab, width / CONTEXT));
    TRY(declare(self, tp_mesh, rank, -1, "head.weight", vocab, width));
    TRY(declare(self, tp_mesh, rank, -1, "head.bias", vocab, 0));
    for (int64_t layer = 0; layer < self->config.layers; layer++) {
        TRY(declare(self, tp_mesh, rank, layer, "up.weight", SLABS * width, width));
        TRY(declare(self, tp_mesh, rank, layer, "up.bias", SLABS * width, 0));
        TRY(declare(self, tp_mesh, rank, layer, "down.weight", SLABS * width, width));
    }
    int64_t hidden_shape[] = {SLABS, (int64_t)row_count(self), width};
    return rw_shard_create(tp_mesh, rank, hidden_shape, 3, &(rw_placement)RW_SHARD(0), 1,
                           &self->hidden_shard);
}

static rw_status allocate_tensors(model *self)
{
    size_t layers = (size_t)self->config.layers, slabs = (size_t)self->slabs.count;
    bool allocated = (self->weights = allocate(self->weight_count)) &&
                     (self->stream = allocate((layers + 1) * plane(self))) &&
                     (self->hidden = allocate(2 * layers * slabs * plane(self))) &&
                     (self->partials = allocate(slabs * plane(self))) &&
                     (self->hidden_gradient = allocate(slabs * plane(self))) &&
                     (self->logits = allocate(row_count(self) * (size_t)self->config.vocab_size)) &&
                     (self->normed = allocate(plane(self))) && (self->summed = allocate(plane(self))) &&
                     (self->stream_gradient = allocate(plane(self)));
    if (!allocated)
        FAIL(RW_ERR_NOMEM,
             "out of memory for %zu weights and %zu tokens; lower --hidden-size or --micro-batch-size",
             self->weight_count, row_count(self));
    memset(self->weights, 0, self->weight_count * sizeof(float));
    return RW_OK;
}

rw_status model_create(model *self, model_config config, const rw_mesh *mesh, int rank, rw_comm *tp_comm,
                       rw_key key)
{
    int tp_size = rw_comm_size(tp_comm);
    *self =
        (model){.config = config, .slabs = {SLABS, SLABS / tp_size * rw_comm_rank(tp_comm), SLABS / tp_size}};
    TRY(check_config(config, tp_size));
    self->parameters = calloc(FIRST_BLOCK + PER_BLOCK * (size_t)config.layers, sizeof *self->parameters);
    if (!self->parameters)
        FAIL(RW_ERR_NOMEM, "out of memory");

    rw_mesh *tp_mesh;
    TRY(rw_mesh_create_submesh(mesh, (const char *[]){"tp"}, 1, rank, &tp_mesh));
    rw_status status = declare_tensors(self, tp_mesh, rank);
    rw_mesh_destroy(tp_mesh);
    TRY(status);
    TRY(allocate_tensors(self));

    /* Every rank uses the same key, and draws only its own part of the one global tensor. */
    for (const parameter *p = self->parameters; p < self->parameters + self->parameter_count; p++) {
        double std = p == &self->parameters[EMBEDDING] ? 1 : 0.5 / sqrt((double)config.width);
        if (!p->is_bias)
            TRY(rw_random_normal(rw_key_fold_name(key, p->name), p->shard, 0, std, RW_FLOAT32,
                                 self->weights + p->offset, p->count * sizeof(float), NULL));
    }
    return rw_tree_sum_create(tp_comm, RW_FLOAT32, plane(self), &self->slab_sum);
}

void model_destroy(model *self)
{
    for (size_t i = 0; i < self->parameter_count; i++)
        rw_shard_destroy(self->parameters[i].shard);
    free(self->parameters);
    rw_shard_destroy(self->hidden_shard);
    rw_tree_sum_destroy(self->slab_sum);
    float *buffers[] = {self->weights,  self->stream,          self->hidden,
                        self->partials, self->logits,          self->normed,
                        self->summed,   self->stream_gradient, self->hidden_gradient};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        free(buffers[i]);
}

/* Layers. Activations are row-major, with a row for each token. */

/* out = in weight', where `weight` has `outputs` rows of the model's width. */
static void project(const model *self, const float *in, const float *weight, int64_t outputs, float *out)
{
    int rows = (int)row_count(self), width = (int)self->config.width;
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, (int)outputs, width, 1, in, width, weight,
                width, 0, out, (int)outputs);
}

/* out = in weight, where `weight` has `inputs` such rows. */
static void combine(const model *self, const float *in, const float *weight, int64_t inputs, float *out)
{
    int rows = (int)row_count(self), width = (int)self->config.width;
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, width, (int)inputs, 1, in, (int)inputs,
                weight, width, 0, out, width);
}

/* out = left' right: the gradient of a weight of `count` rows. */
static void correlate(const model *self, const float *left, const float *right, int64_t count, float *out)
{
    int rows = (int)row_count(self), width = (int)self->config.width;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)count, width, rows, 1, left, (int)count, right,
                width, 0, out, width);
}

static void add_rows(const model *self, const float *matrix, int64_t columns, float *sum)
{
    for (size_t row = 0; row < row_count(self); row++) {
        for (int64_t i = 0; i < columns; i++)
            sum[i] += matrix[row * (size_t)columns + (size_t)i];
    }
}

static float mean_product(const float *a, const float *b, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum / (float)count;
}

static float inverse_rms(const float *row, size_t width)
{
    return 1 / sqrtf(mean_product(row, row, width) + 1e-5f);
}

static void normalize(model *self, const float *x)
{
    size_t width = (size_t)self->config.width;
    for (size_t start = 0; start < plane(self); start += width) {
        float scale = inverse_rms(x + start, width);
        for (size_t i = start; i < start + width; i++)
            self->normed[i] = x[i] * scale;
    }
}

/* Adds to the stream's gradient, from that of norm(x) in `summed`. */
static void normalize_backward(model *self, const float *x)
{
    size_t width = (size_t)self->config.width;
    for (size_t start = 0; start < plane(self); start += width) {
        float scale = inverse_rms(x + start, width);
        float along = mean_product(self->summed + start, self->normed + start, width);
        for (size_t i = start; i < start + width; i++)
            self->stream_gradient[i] += scale * (self->summed[i] - along * self->normed[i]);
    }
}

/* The token `back` places before a row's input, or -1 before its sample's start. Its target is at -1. */
static int32_t token_at(const model *self, const int32_t *tokens, size_t row, int back)
{
    int64_t sample = (int64_t)row / self->config.seq_length, place = (int64_t)row % self->config.seq_length;
    return place < back ? -1 : tokens[sample * (self->config.seq_length + 1) + place - back];
}

static void embed(model *self, const int32_t *tokens)
{
    size_t part = (size_t)self->config.width / CONTEXT;
    const float *table = self->weights + self->parameters[EMBEDDING].offset;
    for (size_t slot = 0; slot < row_count(self) * CONTEXT; slot++) {
        int32_t token = token_at(self, tokens, slot / CONTEXT, (int)(slot % CONTEXT));
        for (size_t i = 0; i < part; i++)
            self->stream[slot * part + i] = token < 0 ? 0 : table[(size_t)token * part + i];
    }
}

static void embed_backward(const model *self, const int32_t *tokens, float *gradient)
{
    size_t part = (size_t)self->config.width / CONTEXT;
    float *table = gradient + self->parameters[EMBEDDING].offset;
    for (size_t slot = 0; slot < row_count(self) * CONTEXT; slot++) {
        int32_t token = token_at(self, tokens, slot / CONTEXT, (int)(slot % CONTEXT));
        for (size_t i = 0; token >= 0 && i < part; i++)
            table[(size_t)token * part + i] += self->stream_gradient[slot * part + i];
    }
}

/* Sums every rank's `partials` into `summed`. */
static rw_status sum_slabs(model *self)
{
    const void *leaves[SLABS];
    for (int64_t slab = 0; slab < self->slabs.count; slab++)
        leaves[slab] = self->partials + (size_t)slab * plane(self);
    return rw_tree_sum_reduce(self->slab_sum, self->slabs, leaves, self->summed);
}

/* The backward pass is the same call, so no mask is kept. */
static rw_status drop_out(const model *self, rw_key key, int64_t layer, float *values)
{
    size_t bytes = (size_t)self->slabs.count * plane(self) * sizeof(float);
    return rw_random_dropout(rw_key_fold(key, (uint64_t)layer), self->hidden_shard, self->config.dropout,
                             RW_FLOAT32, values, bytes, values, bytes, NULL);
}

static rw_status block_forward(model *self, int64_t layer, rw_key key)
{
    size_t size = plane(self), hidden_size = (size_t)self->slabs.count * size,
           width = (size_t)self->config.width;
    float *x = self->stream + (size_t)layer * size;
    float *rectified = self->hidden + 2 * (size_t)layer * hidden_size, *active = rectified + hidden_size;

    normalize(self, x);
    for (int64_t slab = 0; slab < self->slabs.count; slab++) {
        float *values = rectified + (size_t)slab * size;
        const float *bias = self->weights + offset_in_block(self, layer, UP_BIAS, slab);
        project(self, self->normed, self->weights + offset_in_block(self, layer, UP, slab),
                self->config.width, values);
        for (float *row = values; row < values + size; row += width) {
            for (size_t i = 0; i < width; i++)
                row[i] = row[i] + bias[i] < 0 ? 0 : row[i] + bias[i];
        }
    }
    for (size_t i = 0; i < hidden_size; i++)
        active[i] = rectified[i] * rectified[i];
    TRY(drop_out(self, key, layer, active));
    for (int64_t slab = 0; slab < self->slabs.count; slab++)
        combine(self, active + (size_t)slab * size, self->weights + offset_in_block(self, layer, DOWN, slab),
                self->config.width, self->partials + (size_t)slab * size);
    TRY(sum_slabs(self));
    for (size_t i = 0; i < size; i++)
        x[size + i] = x[i] + self->summed[i];
    return RW_OK;
}

static rw_status block_backward(model *self, int64_t layer, rw_key key, float *gradient)
{
    size_t size = plane(self), hidden_size = (size_t)self->slabs.count * size;
    int64_t width = self->config.width;
    const float *x = self->stream + (size_t)layer * size;
    const float *rectified = self->hidden + 2 * (size_t)layer * hidden_size,
                *active = rectified + hidden_size;

    for (int64_t slab = 0; slab < self->slabs.count; slab++) {
        size_t down = offset_in_block(self, layer, DOWN, slab);
        correlate(self, active + (size_t)slab * size, self->stream_gradient, width, gradient + down);
        project(self, self->stream_gradient, self->weights + down, width,
                self->hidden_gradient + (size_t)slab * size);
    }
    TRY(drop_out(self, key, layer, self->hidden_gradient));
    for (size_t i = 0; i < hidden_size; i++)
        self->hidden_gradient[i] *= 2 * rectified[i];
    normalize(self, x);
    for (int64_t slab = 0; slab < self->slabs.count; slab++) {
        const float *slab_gradient = self->hidden_gradient + (size_t)slab * size;
        size_t up = offset_in_block(self, layer, UP, slab);
        add_rows(self, slab_gradient, width, gradient + offset_in_block(self, layer, UP_BIAS, slab));
        correlate(self, slab_gradient, self->normed, width, gradient + up);
        combine(self, slab_gradient, self->weights + up, width, self->partials + (size_t)slab * size);
    }
    TRY(sum_slabs(self));
    normalize_backward(self, x);
    return RW_OK;
}

/* Returns one token's cross-entropy, and replaces its logits by the gradient of that times `scale`. */
static double cross_entropy(float *logits, const float *bias, int64_t vocab, int32_t target, float scale)
{
    float largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < vocab; i++) {
        logits[i] += bias[i];
        largest = logits[i] > largest ? logits[i] : largest;
    }
    float margin = largest - logits[target];
    for (int64_t i = 0; i < vocab; i++)
        total += logits[i] = expf(logits[i] - largest);
    for (int64_t i = 0; i < vocab; i++)
        logits[i] *= scale / total;
    logits[target] -= scale;
    return margin + log((double)total);
}

/* The output layer's forward and backward pass. */
static double predict(model *self, const int32_t *tokens, float scale, float *gradient)
{
    int64_t vocab = self->config.vocab_size;
    size_t head = self->parameters[HEAD].offset, bias = self->parameters[HEAD_BIAS].offset;
    const float *x = self->stream + (size_t)self->config.layers * plane(self);

    normalize(self, x);
    project(self, self->normed, self->weights + head, vocab, self->logits);
    double loss = 0;
    for (size_t row = 0; row < row_count(self); row++)
        loss += cross_entropy(self->logits + row * (size_t)vocab, self->weights + bias, vocab,
                              token_at(self, tokens, row, -1), scale);

    add_rows(self, self->logits, vocab, gradient + bias);
    correlate(self, self->logits, self->normed, vocab, gradient + head);
    combine(self, self->logits, self->weights + head, vocab, self->summed);
    memset(self->stream_gradient, 0, plane(self) * sizeof(float));
    normalize_backward(self, x);
    return loss * scale;
}

rw_status model_differentiate(model *self, const int32_t *tokens, rw_key key, float scale, double *loss,
                              float *gradient)
{
    memset(gradient, 0, self->weight_count * sizeof(float));
    embed(self, tokens);
    for (int64_t layer = 0; layer < self->config.layers; layer++)
        TRY(block_forward(self, layer, key));
    *loss = predict(self, tokens, scale, gradient);
    for (int64_t layer = self->config.layers; layer-- > 0;)
        TRY(block_backward(self, layer, key, gradient));
    embed_backward(self, tokens, gradient);
    return RW_OK;
}
