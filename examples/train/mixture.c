#include "mixture.h"

#include "check.h"

#include <stdlib.h>

/* This program only holds those parts out, but one with no sample is a mistake that is best found now. */
static rw_status check_held_out(const mixture *self, const rw_tokens **files, const double *split)
{
    rw_token_dataset_options options = corpus_training_options(self->corpora[0].seq_length, split);
    for (size_t i = 0; i < self->count; i++)
        files[i] = self->corpora[i].file;
    for (options.part = RW_SPLIT_VALIDATION; options.part <= RW_SPLIT_TEST; options.part++) {
        rw_token_dataset *part = NULL;
        if (split[options.part] > 0)
            TRY(rw_token_dataset_create(files, self->count, &options, &part));
        rw_token_dataset_destroy(part);
    }
    return RW_OK;
}

static rw_status make_blend(mixture *self, const rw_data_list *list, rw_source *sources, double *weights)
{
    bool is_plain = list->count == 1 && !list->has_weights;
    for (size_t i = 0; i < list->count; i++) {
        const corpus *each = &self->corpora[i];
        sources[i] = (rw_source){.name = is_plain ? NULL : list->paths[i].name,
                                 .size = each->sample_count,
                                 .fingerprint = each->fingerprint,
                                 .origin = each->origin};
        weights[i] = list->paths[i].weight;
    }
    rw_blend_stage stage = {0, list->has_weights ? weights : NULL};
    return rw_blend_create(sources, list->count, &stage, 1, &self->blend);
}

rw_status mixture_open(mixture *self, const rw_data_list *list, const rw_tokenizer *tokenizer,
                       size_t seq_length)
{
    *self = (mixture){.corpora = calloc(list->count, sizeof *self->corpora)};
    if (!self->corpora)
        FAIL(RW_ERR_NOMEM, "out of memory");
    for (size_t i = 0; i < list->count; i++) {
        corpus *each = &self->corpora[self->count++];
        TRY(corpus_open(each, list->paths[i].path, tokenizer, seq_length, list->split));
        self->sample_count += each->sample_count;
        if (each->vocab_size > self->vocab_size)
            self->vocab_size = each->vocab_size;
    }

    const rw_tokens **files = calloc(list->count, sizeof(rw_tokens *));
    rw_source *sources = calloc(list->count, sizeof *sources);
    double *weights = calloc(list->count, sizeof *weights);
    rw_status status = RW_ERR_NOMEM;
    if (!files || !sources || !weights)
        rw_set_error(status, "out of memory");
    else if ((status = check_held_out(self, files, list->split)) == RW_OK)
        status = make_blend(self, list, sources, weights);
    free(files);
    free(sources);
    free(weights);
    return status;
}

void mixture_close(mixture *self)
{
    for (size_t i = 0; i < self->count; i++)
        corpus_close(&self->corpora[i]);
    free(self->corpora);
    rw_blend_destroy(self->blend);
}
