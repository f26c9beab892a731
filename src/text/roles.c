/* Special tokens, and which of them plays which role. */
#include "text/load.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct role {
    const char *key;          /* In tokenizer_config.json. */
    const char *spellings[4]; /* Without that, the first that the vocabulary has. */
} roles[RWI_ROLE_COUNT] = {
    [RW_TOKEN_EOD] = {"eos_token", {"<|endoftext|>", "</s>", "<|end_of_text|>"}},
    [RW_TOKEN_BOS] = {"bos_token", {"[BOS]", "<s>", "<|endoftext|>", "<|begin_of_text|>"}},
    [RW_TOKEN_EOS] = {"eos_token", {"[EOS]", "</s>", "<|endoftext|>", "<|end_of_text|>"}},
    [RW_TOKEN_UNK] = {"unk_token", {"[UNK]", "<unk>"}},
    [RW_TOKEN_PAD] = {"pad_token", {"[PAD]", "<pad>"}},
    [RW_TOKEN_CLS] = {"cls_token", {"[CLS]", "<cls>", "<s>"}},
    [RW_TOKEN_SEP] = {"sep_token", {"[SEP]", "<sep>", "</s>"}},
    [RW_TOKEN_MASK] = {"mask_token", {"[MASK]", "<mask>"}},
};

rw_status rwi_add_special(rw_tokenizer *tokenizer, const char *spelling, int32_t id)
{
    size_t bytes = strlen(spelling);
    if (rwi_added_find(&tokenizer->added, spelling, bytes) != RW_NO_TOKEN)
        return RW_OK;
    int32_t listed = id == RW_NO_TOKEN ? rwi_vocab_find(&tokenizer->vocab, spelling, bytes) : RW_NO_TOKEN;
    if (id == RW_NO_TOKEN)
        id = listed != RW_NO_TOKEN ? listed : (int32_t)tokenizer->vocab.size;
    if (listed == RW_NO_TOKEN)
        RWI_TRY(rwi_vocab_set_unlisted(&tokenizer->vocab, id, spelling, bytes));
    tokenizer->vocab.tokens[id].special = true;
    return rwi_added_insert(&tokenizer->added, NULL, spelling, bytes,
                            (rwi_added_token){.id = id, .special = true});
}

/* Leaves `*out` NULL if the folder has no such file. */
static rw_status read_beside(const char *vocab_path, const char *name, json_t **out)
{
    char *path = rwi_format("%.*s%s", (int)(basename(vocab_path) - vocab_path), vocab_path, name);
    if (!path)
        return RW_ERR_NOMEM;
    char *content = NULL;
    rwi_source source;
    rw_status status = RW_OK;
    if (access(path, F_OK) == 0 && (status = rwi_read_source(path, &content, &source)) == RW_OK)
        status = rwi_load_json_object(source, out);
    free(content);
    free(path);
    return status;
}

static rw_status copy_names(const json_t *file, json_t *names)
{
    for (const struct role *role = roles; role < roles + RWI_ROLE_COUNT; role++) {
        json_t *token = json_object_get(file, role->key);
        json_t *name = json_is_object(token) ? json_object_get(token, "content") : token;
        if (json_is_string(name) && json_object_set(names, role->key, name) != 0)
            return rwi_fail(RW_ERR_NOMEM, "out of memory for a tokenizer's settings");
    }
    return RW_OK;
}

/* As in transformers, special_tokens_map.json has the last word only in a folder of the older layout. */
rw_status rwi_read_role_names(const char *vocab_path, json_t *names)
{
    if (strcmp(basename(vocab_path), "tokenizer.json") != 0)
        return RW_OK;
    json_t *config = NULL, *map = NULL;
    rw_status status = read_beside(vocab_path, "tokenizer_config.json", &config);
    if (status == RW_OK && !json_object_get(config, "added_tokens_decoder"))
        status = read_beside(vocab_path, "special_tokens_map.json", &map);
    if (status == RW_OK)
        status = copy_names(config, names);
    if (status == RW_OK)
        status = copy_names(map, names);
    json_decref(config);
    json_decref(map);
    return status;
}

static const char *usual_spelling(const rw_tokenizer *tokenizer, const struct role *role, bool only_added)
{
    for (size_t i = 0; i < RWI_COUNT(role->spellings) && role->spellings[i]; i++) {
        const char *spelling = role->spellings[i];
        size_t bytes = strlen(spelling);
        if (rwi_added_find(&tokenizer->added, spelling, bytes) != RW_NO_TOKEN ||
            (!only_added && rwi_vocab_find(&tokenizer->vocab, spelling, bytes) != RW_NO_TOKEN))
            return spelling;
    }
    return NULL;
}

/* The special tokens that a file lists come first: RoBERTa has an unused <|endoftext|>. */
rw_status rwi_assign_roles(rw_tokenizer *tokenizer, bool lists_special, const json_t *names)
{
    for (size_t role = 0; role < RWI_ROLE_COUNT; role++) {
        const char *spelling =
            rwi_json_text_or(names, roles[role].key, usual_spelling(tokenizer, &roles[role], lists_special));
        if (!spelling && !(spelling = usual_spelling(tokenizer, &roles[role], false)))
            continue;
        tokenizer->role_ids[role] = rw_tokenizer_find(tokenizer, spelling, strlen(spelling));
        if (!lists_special)
            RWI_TRY(rwi_add_special(tokenizer, spelling, RW_NO_TOKEN));
    }
    if (tokenizer->model == &tokenizer->wordpiece.model)
        tokenizer->role_ids[RW_TOKEN_UNK] = tokenizer->wordpiece.unknown_id;
    return RW_OK;
}
