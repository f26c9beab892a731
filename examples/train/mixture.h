/* The corpora that --data, --data-path or --data-args-path name, as a blend. */
#ifndef TRAIN_MIXTURE_H
#define TRAIN_MIXTURE_H

#include "corpus.h"

typedef struct mixture {
    corpus *corpora; /* By their numbers in the blend. */
    size_t count;
    rw_blend *blend;
    uint64_t sample_count;
    int64_t vocab_size;
} mixture;

/* `tokenizer` may be NULL. mixture_close() is due even after a failure. */
rw_status mixture_open(mixture *self, const rw_data_list *list, const rw_tokenizer *tokenizer,
                       size_t seq_length);
void mixture_close(mixture *self);

#endif
