#include "answers.h"

#include "base/half.h"
#include "random/fill.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROW_ELEMENTS 8

/* Philox4x32-10's rows of Random123's kat_vectors: the counter, the key and the result. */
static const uint32_t published[3][10] = {
    {0, 0, 0, 0, 0, 0, 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8},
    {~0u, ~0u, ~0u, ~0u, ~0u, ~0u, 0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd},
    {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0, 0xd16cfe09, 0x94fdcceb,
     0x5001e420, 0x24126ea1},
};

static bool published_answers_hold(const rwi_kernel *kernel)
{
    for (int i = 0; i < 3; i++) {
        const uint32_t *row = published[i];
        uint32_t low[RWI_SPARE_BLOCKS] = {row[0]}, words[RWI_SPARE_BLOCKS * 4];
        kernel->philox((rw_key){{row[4], row[5], row[2], row[3]}}, row[1], low, 1, (unsigned char *)words);
        if (memcmp(words, row + 6, sizeof(rwi_block)) != 0) {
            printf("Random123's answer %d differs\n", i);
            return false;
        }
    }
    return true;
}

static bool elements_are(const void *actual, size_t bytes, size_t count, char *expected)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)actual + i * bytes, bytes);
        if (bits != strtoull(expected, &expected, 16))
            return false;
    }
    return true;
}

/* Fills a row's elements in place. */
static bool fill_row(const rwi_kernel *kernel, const rwi_draw *draw, rw_key key, int64_t first,
                     void *elements)
{
    rw_shard *shard;
    size_t bytes = ROW_ELEMENTS * draw->element_bytes;
    rw_range range = {first, first + ROW_ELEMENTS};
    bool filled =
        rw_shard_create_flat((int64_t[]){INT64_MAX}, 1, range, NULL, &shard) == RW_OK &&
        rwi_fill(kernel, draw, key, shard, (rwi_buffers){elements, bytes, elements, bytes}, NULL) == RW_OK;
    rw_shard_destroy(shard);
    return filled;
}

/* The paths hold no escapes, so this much JSON is enough. */
static rw_key fold_path(rw_key key, char *path)
{
    while (*path) {
        if (*path == '"') {
            size_t length = strcspn(++path, "\"");
            key = rw_key_fold_bytes(key, path, length);
            path += length + 1;
        } else if (*path >= '0' && *path <= '9') {
            key = rw_key_fold(key, strtoull(path, &path, 10));
        } else {
            path++;
        }
    }
    return key;
}

static bool stream_row_holds(const rwi_kernel *kernel, char **column)
{
    enum {
        SEED,
        PATH,
        KEY,
        FIRST,
        BITS,
        UNIFORM,
        KEEP
    };
    rw_key key = fold_path(rw_key_from_seed(strtoull(column[SEED], NULL, 10)), column[PATH]);
    int64_t first = strtoll(column[FIRST], NULL, 10);
    uint32_t words[ROW_ELEMENTS], bits[ROW_ELEMENTS] = {0}, uniform[ROW_ELEMENTS] = {0};
    float x[ROW_ELEMENTS] = {1, 1, 1, 1, 1, 1, 1, 1};
    rw_key_words(key, (uint64_t)first, words, ROW_ELEMENTS);
    rwi_draw draw;
    bool holds = rwi_draw_bits(RW_UINT32, &draw) == RW_OK && fill_row(kernel, &draw, key, first, bits) &&
                 rwi_draw_uniform(0, 1, RW_FLOAT32, &draw) == RW_OK &&
                 fill_row(kernel, &draw, key, first, uniform) &&
                 rwi_draw_dropout(0.3, RW_FLOAT32, &draw) == RW_OK && fill_row(kernel, &draw, key, first, x);
    for (int i = 0; i < ROW_ELEMENTS; i++)
        holds = holds && x[i] == (column[KEEP][i] == '1' ? (float)(1 / (1 - 0.3)) : 0);
    return holds && elements_are(key.words, 4, 4, column[KEY]) &&
           elements_are(words, 4, ROW_ELEMENTS, column[BITS]) &&
           elements_are(bits, 4, ROW_ELEMENTS, column[BITS]) &&
           elements_are(uniform, 4, ROW_ELEMENTS, column[UNIFORM]);
}

static rw_status make_draw(const char *name, rw_dtype dtype, char *parameters, const double *x,
                           rwi_draw *draw)
{
    if (strcmp(name, "integers") == 0) {
        /* strtoull() gives a negative number's two's complement. */
        uint64_t min = strtoull(parameters, &parameters, 10), max = strtoull(parameters, NULL, 10);
        return dtype >= RW_UINT8 ? rwi_draw_unsigned(min, max, dtype, draw)
                                 : rwi_draw_signed((int64_t)min, (int64_t)max, dtype, draw);
    }
    if (strcmp(name, "uniform") == 0)
        return rwi_draw_uniform(x[0], x[1], dtype, draw);
    if (strcmp(name, "normal") == 0)
        return rwi_draw_normal(x[0], x[1], dtype, draw);
    if (strcmp(name, "truncated_normal") == 0)
        return rwi_draw_truncated(x[0], x[1], x[2], x[3], dtype, draw);
    if (strcmp(name, "bernoulli") == 0)
        return rwi_draw_bernoulli(x[0], dtype, draw);
    return strcmp(name, "dropout") == 0 ? rwi_draw_dropout(x[0], dtype, draw) : rwi_draw_bits(dtype, draw);
}

static uint64_t bits_of(double x, rw_dtype dtype)
{
    uint64_t bits = dtype == RW_FLOAT16 ? rwi_float_to_float16((float)x) : rwi_float_to_bfloat16((float)x);
    if (dtype == RW_FLOAT32)
        memcpy(&bits, &(float){(float)x}, sizeof(float));
    if (dtype == RW_FLOAT64)
        memcpy(&bits, &x, sizeof x);
    return bits;
}

static bool distribution_row_holds(const rwi_kernel *kernel, char **column)
{
    enum {
        DRAW,
        DTYPE,
        PARAMETERS,
        SEED,
        FIRST,
        VALUES
    };
    double x[4];
    char *rest = column[PARAMETERS];
    for (int i = 0; i < 4; i++)
        x[i] = strtod(rest, &rest);
    rw_dtype dtype;
    rwi_draw draw;
    if (rw_dtype_parse(column[DTYPE], &dtype) != RW_OK ||
        make_draw(column[DRAW], dtype, column[PARAMETERS], x, &draw) != RW_OK)
        return false;
    unsigned char elements[ROW_ELEMENTS * sizeof(double)];
    for (size_t i = 0; i < ROW_ELEMENTS; i++)
        memcpy(elements + i * draw.element_bytes, &(uint64_t){bits_of(x[1], dtype)}, draw.element_bytes);
    rw_key key = rw_key_from_seed(strtoull(column[SEED], NULL, 10));
    return fill_row(kernel, &draw, key, strtoll(column[FIRST], NULL, 10), elements) &&
           elements_are(elements, draw.element_bytes, ROW_ELEMENTS, column[VALUES]);
}

static bool table_holds(const rwi_kernel *kernel, const char *path,
                        bool (*row_holds)(const rwi_kernel *, char **), int rows)
{
    FILE *table = fopen(path, "r");
    if (!table) {
        perror(path);
        return false;
    }
    int held = 0, seen = 0, number = 0;
    for (char line[512]; fgets(line, sizeof line, table);) {
        number++;
        /* The first line after the comments names the columns. */
        if (line[0] == '#' || seen++ == 0)
            continue;
        char *column[8], *rest = line;
        for (int i = 0; i < 8; i++)
            column[i] = strsep(&rest, "\t");
        if (row_holds(kernel, column))
            held++;
        else
            printf("%s:%d: the values differ\n", path, number);
    }
    fclose(table);
    return held == rows && seen == rows + 1;
}

bool kernel_gives_known_answers(const rwi_kernel *kernel)
{
    return published_answers_hold(kernel) &&
           table_holds(kernel, TEST_VECTORS "/stream.tsv", stream_row_holds, 44) &&
           table_holds(kernel, TEST_VECTORS "/distributions.tsv", distribution_row_holds, 121);
}
