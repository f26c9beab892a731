/* A small language model. Each token is predicted from the embeddings of the CONTEXT tokens before it, side
 * by side, through residual blocks:  x += dropout(relu(norm(x) Up' + bias)^2) Down.
 *
 * A block's hidden layer is cut into SLABS slabs, whatever the tensor-parallel size, and their outputs are
 * tree-summed. Every product then has the same shape, and every sum the same order, on 1, 2 and 4 ranks. */
#ifndef TRAIN_MODEL_H
#define TRAIN_MODEL_H

#include <rankwise/rankwise.h>

#define CONTEXT 4
#define SLABS 4

typedef struct model_config {
    int64_t vocab_size, width, layers;
    int64_t samples, seq_length; /* The shape of a micro-batch. */
    double dropout;
} model_config;

typedef struct parameter {
    char name[48];
    rw_shard *shard;
    bool in_slabs; /* Its rows are cut across the tensor-parallel ranks; otherwise each has all. */
    bool is_bias;
    size_t offset, count; /* Where it lies in the weights, and in any array laid out like them. */
} parameter;

typedef struct model {
    model_config config;
    parameter *parameters;
    size_t parameter_count;
    float *weights;
    size_t weight_count;

    rw_leaf_range slabs; /* This rank's. */
    rw_tree_sum *slab_sum;
    rw_shard *hidden_shard;
    float *stream;          /* x before each block, and after the last. */
    float *hidden;          /* Each block's relu(...), then the same squared and dropped out. */
    float *partials;        /* One output for each of this rank's slabs. */
    float *logits, *normed; /* The rest is working space. */
    float *stream_gradient, *hidden_gradient, *summed;
} model;

/* `mesh` has an axis "tp", whose ranks are `tp_comm`'s. model_destroy() is due even after a failure. */
rw_status model_create(model *self, model_config config, const rw_mesh *mesh, int rank, rw_comm *tp_comm,
                       rw_key key);
void model_destroy(model *self);

/* One micro-batch, of seq_length + 1 tokens a sample. Gives the sum of its tokens' losses times `scale`, and
 * overwrites `gradient` with that sum's. Collective over the tensor-parallel ranks. */
rw_status model_differentiate(model *self, const int32_t *tokens, rw_key key, float scale, double *loss,
                              float *gradient);

#endif
