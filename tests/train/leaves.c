/* train-leaves TEXT: writes the gradient of each micro-batch of the first step of trainer.py's small run, as
 * raw floats, so that a test can add them up by itself. */
#include "check.h"
#include "corpus.h"
#include "model.h"

#include <cblas.h>
#include <stdlib.h>

#define BATCH 14
#define MICRO 2
#define LENGTH 16

static corpus data;
static model network;
static rw_comm *comm;
static rw_mesh *mesh;
static float *gradient;

static rw_status write_leaves(const char *path)
{
    rw_key key = rw_key_from_seed(1234);
    model_config shape = {.width = 32, .layers = 2, .samples = MICRO, .seq_length = LENGTH, .dropout = 0.1};
    TRY(corpus_open(&data, path, NULL, LENGTH, (double[]){1, 0, 0}));
    TRY(rw_padded_vocab_size(data.vocab_size, 128, 1, &shape.vocab_size));
    TRY(rw_comm_create_single(&comm));
    TRY(rw_mesh_create((rw_mesh_axis[]){{"tp", 1}}, 1, &mesh));
    TRY(model_create(&network, shape, mesh, 0, comm, rw_key_fold_name(key, "init")));
    if (!(gradient = calloc(network.weight_count, sizeof *gradient)))
        FAIL(RW_ERR_NOMEM, "out of memory");
    for (uint64_t position = 0; position < BATCH; position += MICRO) {
        uint64_t indices[MICRO];
        int32_t tokens[MICRO * (LENGTH + 1)];
        double loss;
        TRY(rw_sample_indices(key, data.sample_count, position, indices, MICRO));
        for (size_t i = 0; i < MICRO; i++)
            TRY(corpus_read(&data, indices[i], tokens + i * (LENGTH + 1)));
        TRY(model_differentiate(&network, tokens, rw_microbatch_key(key, position), 1.0F / (BATCH * LENGTH),
                                &loss, gradient));
        fwrite(gradient, sizeof *gradient, network.weight_count, stdout);
    }
    return RW_OK;
}

int main(int argc, char **argv)
{
    openblas_set_num_threads(1);
    rw_status status = argc == 2 ? write_leaves(argv[1]) : rw_set_error(RW_ERR_INVALID, "name one text");
    if (status != RW_OK)
        fprintf(stderr, "%s\n", rw_last_error());
    free(gradient);
    model_destroy(&network);
    rw_mesh_destroy(mesh);
    rw_comm_destroy(comm);
    corpus_close(&data);
    return status != RW_OK;
}
