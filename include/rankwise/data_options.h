/** @file
 *  Megatron's options for naming data: --data-path, --data-args-path and --split, with --data for one file.
 *  A run does not declare them by itself, so a program may give those names a meaning of its own.
 *  Nothing here is collective. */
#ifndef RANKWISE_DATA_OPTIONS_H
#define RANKWISE_DATA_OPTIONS_H

#include <rankwise/options.h>
#include <rankwise/token_dataset.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The limit on the file that --data-args-path names. */
#define RW_DATA_ARGS_MAX_BYTES ((size_t)1 << 24)

/** Adds the four options to a set. */
RW_API RW_NODISCARD rw_status rw_data_options_declare(rw_options *options);

/** Reads one to three shares, as in "90,5,5", "0.99 0.01" or "98/1/1". Those left out are 0. */
RW_API RW_NODISCARD rw_status rw_split_parse(const char *text, double split[RW_SPLIT_PARTS]);

typedef struct rw_data_path {
    const char *path;
    /** For a blend: the file's name without ".bin" or ".idx", after as few of its folders as tell it from the
     *  others. So a run has the same order wherever its data lies. */
    const char *name;
    double weight; /**< 0 unless the list has weights. */
} rw_data_path;

/** Only the library makes one, so fields may be added at the end. */
typedef struct rw_data_list {
    const rw_data_path *paths;
    size_t count;                 /**< At least 1. */
    bool has_weights;             /**< If not, the sources' sizes are meant. */
    double split[RW_SPLIT_PARTS]; /**< Without --split it is 1, 0 and 0. */
} rw_data_list;

/** Reads the list from whichever of the three options has the strongest source; a tie is refused.
 *
 *  A list is paths, or pairs of a weight and a path. In a file they are parted by any white space, quotes
 * keep a path whole, a word that begins with # begins a comment, and paths go through rw_path_expand(). A
 * lone item of --data-path that names no file is read as such a file's text. Release `*out` with
 *  rw_data_list_destroy(); it is NULL on failure. */
RW_API RW_NODISCARD rw_status rw_data_list_create(const rw_options *options, rw_data_list **out);
RW_API void rw_data_list_destroy(rw_data_list *list);

#ifdef __cplusplus
}
#endif

#endif
