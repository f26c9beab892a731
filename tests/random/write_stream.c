/* Writes random words to standard output until it closes, for scripts/dieharder. */
#include <rankwise/random.h>

#include <stdio.h>
#include <stdlib.h>

#define CHUNK_WORDS (1 << 16)

/* Words `first` onward of a key's stream, to every `stride`th place of `out`. */
static rw_status read_words(rw_key key, int64_t first, int64_t stride, uint32_t *out)
{
    rw_random_options options = RW_RANDOM_OPTIONS_INIT;
    options.strides = &stride;
    rw_range range = {first, first + CHUNK_WORDS / stride};
    rw_shard *shard;
    rw_status status = rw_shard_create_flat((int64_t[]){INT64_MAX}, 1, range, NULL, &shard);
    size_t bytes = (size_t)(CHUNK_WORDS - stride + 1) * sizeof *out;
    if (status == RW_OK)
        status = rw_random_bits(key, shard, RW_UINT32, out, bytes, &options);
    rw_shard_destroy(shard);
    return status;
}

int main(int argc, char **argv)
{
    int64_t keys = argc == 3 ? strtoll(argv[2], NULL, 10) : 0;
    if (keys < 1 || CHUNK_WORDS % keys != 0) {
        fputs("usage: random_write_stream SEED KEYS\nKEYS is a power of two up to 65536. 1 writes the seed's "
              "stream; more write those of its first folds, a word from each in turn.\n",
              stderr);
        return 2;
    }
    rw_key parent = rw_key_from_seed(strtoull(argv[1], NULL, 10));
    static uint32_t words[CHUNK_WORDS];
    for (int64_t first = 0;; first += CHUNK_WORDS / keys) {
        for (int64_t i = 0; i < keys; i++) {
            rw_key key = keys == 1 ? parent : rw_key_fold(parent, (uint64_t)i);
            if (read_words(key, first, keys, words + i) != RW_OK) {
                fprintf(stderr, "%s\n", rw_last_error());
                return 1;
            }
        }
        if (fwrite(words, sizeof words, 1, stdout) != 1)
            return 0;
    }
}
