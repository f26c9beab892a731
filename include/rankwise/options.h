/** @file
 *  Options, declared once in tables that give parsing, validation, --help and a reference page.
 *
 *  A value comes from the strongest source that gives one, whatever the order of the calls: see
 *  rw_option_source. Within one source the later value wins. Everywhere, a name may be an alias, may have
 *  underscores for dashes, and may begin with "--". A call that fails changes no value.
 *
 *  A path goes through rw_path_expand(), from every source but a checkpoint. A credential is never saved or
 *  shown. Neither needs a mark: the end of this header says how each is known.
 *
 *  Only rw_options_agree() is collective. */
#ifndef RANKWISE_OPTIONS_H
#define RANKWISE_OPTIONS_H

#include <rankwise/comm.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rw_option_type {
    RW_OPTION_FLAG = 1,     /**< --NAME, --no-NAME or --NAME=false. Off unless it has a default. */
    RW_OPTION_INTEGER = 2,  /**< int64_t: 10000, 10_000, 1e4 or 0x2710. */
    RW_OPTION_SEED = 3,     /**< uint64_t, written likewise. */
    RW_OPTION_REAL = 4,     /**< A finite double. */
    RW_OPTION_TEXT = 5,     /**< UTF-8. */
    RW_OPTION_CHOICE = 6,   /**< One of `choices`, in any case; it is read back as declared. */
    RW_OPTION_INTEGERS = 7, /**< --NAME 1 2 3, or "1 2 3" or "1,2,3" in one string. */
    RW_OPTION_TEXTS = 8,    /**< --NAME a b, or "a,b" in one string. Repeating the flag adds to the list. */
} rw_option_type;

/** Bits of rw_option.marks. */
enum {
    RW_OPTION_REQUIRED = 1,        /**< rw_options_check() fails while it is unset. */
    RW_OPTION_CHANGES_RESULTS = 2, /**< rw_options_compare() refuses a change. */
    RW_OPTION_PER_RANK = 4,        /**< rw_options_agree() lets it differ between ranks. */
    RW_OPTION_SECRET = 8,          /**< A credential, although neither its name nor its value says so. */
};

/** One row of a table. Only `name` and `type` are needed. Values are written as on a command line, and
 *  several names are separated by spaces. */
typedef struct rw_option {
    const char *name; /**< Lower-case letters, digits and dashes, such as "micro-batch-size". */
    rw_option_type type;
    const char *default_value; /**< NULL leaves it unset. */
    const char *help;
    const char *group; /**< Its heading in the help. NULL continues the row above. */
    unsigned marks;
    const char *aliases;       /**< Other names for it. */
    const char *negations;     /**< Names that turn a flag off, beside "no-NAME" and "no-ALIAS". */
    const char *choices;       /**< For a choice. */
    const char *min, *max;     /**< Inclusive bounds on a number, or on each integer of a list. */
    const char *above, *below; /**< Exclusive bounds. */
    int count;                 /**< A list's exact length; 0 allows any. */
    const char *metavar; /**< What stands for the value in the help. DIR, FILE or PATH makes it a path. */
} rw_option;

/** Where a value came from, weakest first. */
typedef enum rw_option_source {
    RW_SOURCE_UNSET = 0,
    RW_SOURCE_DEFAULT = 1,     /**< The table, or rw_options_set_default(). */
    RW_SOURCE_STORED = 2,      /**< rw_options_inherit(). */
    RW_SOURCE_FILE = 3,        /**< --options-file FILE, RANKWISE_OPTIONS_FILE or rw_options_read_file(). */
    RW_SOURCE_ENVIRONMENT = 4, /**< RANKWISE_MICRO_BATCH_SIZE and the like. */
    RW_SOURCE_FLAG = 5,
    RW_SOURCE_CODE = 6, /**< rw_options_set(). */
} rw_option_source;

/** Limits on an option file. The first holds again once its YAML aliases are expanded. */
#define RW_OPTIONS_MAX_FILE_BYTES ((size_t)1 << 20)
#define RW_OPTIONS_MAX_DEPTH 8

typedef struct rw_options rw_options;

/** An empty set. */
RW_API RW_NODISCARD rw_status rw_options_create(rw_options **out);

/** The same declarations, values, sources and kept arguments, in a set of its own. */
RW_API RW_NODISCARD rw_status rw_options_copy(const rw_options *options, rw_options **out);
RW_API void rw_options_destroy(rw_options *options);

/** Adds a copy of `count` rows, or none if one is bad or a name is taken. `row_bytes` is sizeof(rw_option).
 *  "help" and "options-file" are reserved. */
RW_API RW_NODISCARD rw_status rw_options_declare(rw_options *options, const rw_option *table, size_t count,
                                                 size_t row_bytes);
#define RW_OPTIONS_DECLARE(options, table)                                                                   \
    rw_options_declare(options, table, sizeof(table) / sizeof(rw_option), sizeof(rw_option))

/* Giving values. */

/** Sets a value from code, written as on a command line. NULL returns the option to its declared default. */
RW_API RW_NODISCARD rw_status rw_options_set(rw_options *options, const char *name, const char *value);
RW_API RW_NODISCARD rw_status rw_options_set_integer(rw_options *options, const char *name, int64_t value);
RW_API RW_NODISCARD rw_status rw_options_set_seed(rw_options *options, const char *name, uint64_t value);
RW_API RW_NODISCARD rw_status rw_options_set_real(rw_options *options, const char *name, double value);

/** Sets a list from code, item by item; no item is split. */
RW_API RW_NODISCARD rw_status rw_options_set_list(rw_options *options, const char *name,
                                                  const char *const *items, size_t count);

/** Sets one value or a list from code, exactly as it was read from another set: no path is expanded. */
RW_API RW_NODISCARD rw_status rw_options_set_verbatim(rw_options *options, const char *name,
                                                      const char *const *items, size_t count);

/** Replaces the declared default, for a program's own or for one worked out from other options. */
RW_API RW_NODISCARD rw_status rw_options_set_default(rw_options *options, const char *name,
                                                     const char *value);

/** Bits of rw_options_parse()'s `mode`. */
enum {
    RW_PARSE_KEEP_UNKNOWN = 1,   /**< Keep unknown flags and other words for rw_options_unknown(). */
    RW_PARSE_NO_ENVIRONMENT = 2, /**< Read no variable. */
};

/** Reads the variables, then the `count` arguments (argv + 1, without the program's name), and the files
 *  that either names. With -h or --help it reads nothing, and rw_options_wants_help() is true.
 *  The --local-rank that launchers add is passed over, unless it is declared or kept as unknown. */
RW_API RW_NODISCARD rw_status rw_options_parse(rw_options *options, const char *const *arguments,
                                               size_t count, unsigned mode);
RW_API bool rw_options_wants_help(const rw_options *options);

/** The arguments that the latest parse kept, in order, with a NULL after them. `count` may be NULL. */
RW_API const char *const *rw_options_unknown(const rw_options *options, size_t *count);

/** Reads RANKWISE_NAME for each option, and the file that RANKWISE_OPTIONS_FILE names. An empty variable is
 *  unset. Other RANKWISE_* variables are left alone, with a warning if one looks misspelt. */
RW_API RW_NODISCARD rw_status rw_options_read_environment(rw_options *options);

/** Reads a YAML or JSON mapping of names to values. A null gives no value. */
RW_API RW_NODISCARD rw_status rw_options_read_file(rw_options *options, const char *path);

/** Fails, naming them all, if required options are unset. It also fails, as reading one does, for a default
 *  that names an unset variable, and for a value from a file that was saved without its credential. */
RW_API RW_NODISCARD rw_status rw_options_check(const rw_options *options);

/* Reading values. An unknown name or the wrong type is RW_ERR_INVALID. An unset option is no error, and
 * leaves the outputs as they were. Pointers last until the set is next changed. */

RW_API RW_NODISCARD rw_status rw_options_flag(const rw_options *options, const char *name, bool *out);
RW_API RW_NODISCARD rw_status rw_options_integer(const rw_options *options, const char *name, int64_t *out);
RW_API RW_NODISCARD rw_status rw_options_seed(const rw_options *options, const char *name, uint64_t *out);
RW_API RW_NODISCARD rw_status rw_options_real(const rw_options *options, const char *name, double *out);

/** For a text or a choice. */
RW_API RW_NODISCARD rw_status rw_options_text(const rw_options *options, const char *name, const char **out);
RW_API RW_NODISCARD rw_status rw_options_integers(const rw_options *options, const char *name,
                                                  const int64_t **items, size_t *count);
RW_API RW_NODISCARD rw_status rw_options_texts(const rw_options *options, const char *name,
                                               const char *const **items, size_t *count);

/** RW_SOURCE_UNSET for an option without a value, and for an unknown name. */
RW_API rw_option_source rw_options_source(const rw_options *options, const char *name);

/** The source for messages: "run.yaml:3", "RANKWISE_SEED", "--seed", "code", "default" or "unset".
 *  NULL for an unknown name. */
RW_API const char *rw_options_origin(const rw_options *options, const char *name);

/** The declarations in order, then NULL. */
RW_API const rw_option *rw_options_at(const rw_options *options, size_t index);

/** The declaration that `name` spells. The error for an unknown one has a suggestion. */
RW_API RW_NODISCARD rw_status rw_options_find(const rw_options *options, const char *name,
                                              const rw_option **out);

/** The declared name that `name` is within a slip of the finger of, or NULL. */
RW_API const char *rw_options_near_miss(const rw_options *options, const char *name);

/* Text for people and files. Release each `*out` with rw_free(). */

/** The text of --help. `heading`, such as a usage line and a summary, comes first and may be NULL. */
RW_API RW_NODISCARD rw_status rw_options_help(const rw_options *options, const char *heading, char **out);

/** The reference in Markdown: a "##" heading and a table for each group. */
RW_API RW_NODISCARD rw_status rw_options_markdown(const rw_options *options, char **out);

/** A line for each option that has a value: its name, value and origin. */
RW_API RW_NODISCARD rw_status rw_options_describe(const rw_options *options, char **out);

/** Every option in a JSON object, which is also an option file. Unset ones are null, and a seed past
 *  INT64_MAX is a string, because many JSON readers cannot hold it. A credential is null, or *** if it is
 *  only part of a value. */
RW_API RW_NODISCARD rw_status rw_options_to_json(const rw_options *options, char **out);

/* Resumes and ranks. `stored` is an earlier rw_options_to_json(), and `where` names it in messages. Names in
 * it that are not declared here are passed over. */

/** RW_ERR_MISMATCH, with both values of each, if options that change results differ from `stored` and are
 *  not among the `allowed` names. An option that `stored` lacks is taken to have had its default. */
RW_API RW_NODISCARD rw_status rw_options_compare(const rw_options *options, const char *stored,
                                                 const char *where, const char *const *allowed,
                                                 size_t allowed_count);

/** Gives `name` its stored value, unless a file, a variable, a flag or code has given it one. */
RW_API RW_NODISCARD rw_status rw_options_inherit(rw_options *options, const char *stored, const char *where,
                                                 const char *name);

/** RW_ERR_MISMATCH on every rank, naming each option, its values, their ranks and their origins, if ranks
 *  disagree on options without RW_OPTION_PER_RANK. Collective. */
RW_API RW_NODISCARD rw_status rw_options_agree(const rw_options *options, rw_comm *comm);

/** Expands a leading ~ or ~USER, and each $NAME and ${NAME}, unless the path exists as it is written. An
 * unset or empty variable and a command to substitute are RW_ERR_INVALID. Release `*out` with rw_free(). */
RW_API RW_NODISCARD rw_status rw_path_expand(const char *path, char **out);

#ifdef __cplusplus
}
#endif

/** ### Which options are paths
 *
 *  An unset or empty variable in a path is an error. For a default, that error waits until the option is
 *  read or a run opens. No command is ever run: `$(...)`, backticks and forms such as `${NAME:-x}` are
 *  refused. A run saves the expanded path, and a resume does not expand it again.
 *
 *  A text option is a path in any of these cases, unless its `metavar` is `TEXT`:
 *
 *  - Its `metavar` is `DIR`, `FILE` or `PATH`.
 *  - The last word of its name is `dir`, `directory`, `folder`, `path`, `file` or `filename`, as in
 *    `data_path`.
 *  - Its value has no space, and begins with `~/`, `$NAME/`, `${NAME}/`, `/`, `./` or `../`.
 */

/** ### Which options are credentials
 *
 *  A text option is a credential if it is marked RW_OPTION_SECRET, or if it is known by:
 *
 *  - a word of its name, such as `password`, `client_secret`, `credentials`, `slack_webhook`; but not
 *    `password_file`, `secret_name`.
 *  - a name that ends in `token`, such as `token`, `hf_token`, `hftoken`; any with a random value; but not
 *    `eos_token`, `max_tokens`, or a value such as `<s>` or `en_XX`.
 *  - `key` after a service or a kind, or with a random value, such as `wandb_key`, `api_key`,
 *    `aws_access_key_id`; but not `json_key`, `cache_key`.
 *  - a part of its value, which alone is hidden, such as a URL's password or signature, a webhook of
 *    Slack, Discord or Teams, `password=...`, `--api-key ...`, `Bearer ...`, a token that begins `hf_`,
 *    `ghp_` or `sk-`; but not a folder's name, as in `runs/pass=2`.
 *
 *  An option that changes results is not a credential: it is saved and compared, all but a URL's password
 *  or signature. So a new password or token never stops a resume.
 *
 *  In `options.json` a credential is null. It is `***` inside a longer value, or where null would mean the
 *  option's default. When that file is used as an option file, give such a value again.
 */

/** ### Option files in detail
 *
 *  A file reads the same with a byte-order mark, CRLF, trailing commas and comments, which in JSON may
 *  also be those of C. A wrong value or an unknown name is refused with its file and line, and so is an
 *  option given twice, under any of its names. A file that gives nothing gets a warning. Where an integer
 *  is wanted, `10.000` and `10,000` are refused as ambiguous; in a list, `100,200` is two items. For a
 *  text option, `no` and `010` stay text.
 *
 *  A merge key brings in other mappings:
 *
 *      small: &small {micro_batch_size: 4, seed: 1}
 *      quick: &quick {train_iters: 100, seed: 2}
 *      <<: [*small, *quick]  # the seed is 1
 *      train_iters: 200
 *
 *  As in YAML, a line overrides a merged one wherever it stands, an earlier mapping in the list overrides
 *  a later one, and a merged section is replaced whole. A mapping that an alias names counts where it is
 *  used, not where it is defined.
 */

#endif
