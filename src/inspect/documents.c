#include "inspect/documents.h"

#include "base/memory.h"
#include "base/printable.h"
#include "run/files.h"

#include <stdlib.h>
#include <string.h>

#define REPLACEMENT "\xEF\xBF\xBD"

/* A sample may begin or end inside a character, and JSON holds only whole ones. */
static json_t *as_characters(const char *text, size_t bytes)
{
    char *mended = rwi_calloc(bytes + 1, strlen(REPLACEMENT)), *end = mended;
    if (!mended)
        return NULL;
    for (size_t done = 0, length; done < bytes; done += RWI_MAX(length, 1)) {
        uint32_t character;
        length = text[done] ? rwi_decode_character(text + done, &character) : 1;
        end = length ? mempcpy(end, text + done, length) : stpcpy(end, REPLACEMENT);
    }
    json_t *string = json_stringn(mended, (size_t)(end - mended));
    free(mended);
    return string;
}

static rw_status decode(const rw_tokens *file, uint64_t first, size_t count, const rw_tokenizer *tokenizer,
                        json_t **out)
{
    int32_t *ids = rwi_calloc(count, sizeof *ids);
    char *text = NULL;
    size_t bytes = 0;
    rw_status status = ids ? rw_tokens_read(file, first, count, RW_INT32, ids) : RW_ERR_NOMEM;
    if (status == RW_OK &&
        (status = rw_tokenizer_decode(tokenizer, ids, count, 0, &text, &bytes)) == RW_ERR_INVALID)
        rwi_record("%s; give the tokenizer that made %s", rw_last_error(), rw_tokens_path(file));
    *out = status == RW_OK ? as_characters(text, bytes) : NULL;
    free(text);
    free(ids);
    return status;
}

rw_status rwi_documents_list(const rw_token_dataset *dataset, uint64_t index, const rw_tokenizer *tokenizer,
                             json_t *documents)
{
    rw_sample_place place;
    RWI_TRY(rw_token_dataset_locate(dataset, index, &place));
    uint64_t sample_end = place.first_token + rw_token_dataset_seq_length(dataset) + 1;
    for (uint64_t number = place.first_document; number < place.first_document + place.document_count;
         number++) {
        uint64_t start, length;
        RWI_TRY(rw_tokens_document(place.file, number, &start, &length));
        uint64_t first = RWI_MAX(start, place.first_token), end = RWI_MIN(start + length, sample_end);
        if (first >= end)
            continue;
        json_t *text = json_null();
        if (tokenizer)
            RWI_TRY(decode(place.file, first, end - first, tokenizer, &text));
        json_t *document =
            json_pack("{s:o, s:I, s:I, s:I, s:I, s:o}", "file", rwi_json_message(rw_tokens_path(place.file)),
                      "document", (json_int_t)number, "length", (json_int_t)length, "offset",
                      (json_int_t)(first - start), "tokens", (json_int_t)(end - first), "text", text);
        if (json_array_append_new(documents, document) != 0)
            return rwi_fail(RW_ERR_NOMEM, "out of memory for a sample's documents");
    }
    return RW_OK;
}

/* On one line, however long, so that no text can pass for a part of the page. */
static rw_status print_text(FILE *page, const json_t *string)
{
    const char *text = json_string_value(string), *end = text + json_string_length(string);
    fputs("      ", page);
    for (; text <= end; text += strlen(text) + 1) {
        size_t bytes = rw_printable(text, NULL, 0) + 1;
        char *shown = rwi_calloc(bytes, 1);
        if (!shown)
            return RW_ERR_NOMEM;
        rw_printable(text, shown, bytes);
        fprintf(page, "%s%s", shown, text + strlen(text) < end ? "\\x00" : "\n");
        free(shown);
    }
    return RW_OK;
}

rw_status rwi_documents_print(FILE *page, const json_t *documents)
{
    for (size_t i = 0; i < json_array_size(documents); i++) {
        const json_t *document = json_array_get(documents, i), *text = json_object_get(document, "text");
        json_int_t offset = json_integer_value(json_object_get(document, "offset"));
        fprintf(page, "    document %lld of %s, tokens %lld to %lld of %lld\n",
                json_integer_value(json_object_get(document, "document")),
                rwi_printable(json_string_value(json_object_get(document, "file"))).text, offset,
                offset + json_integer_value(json_object_get(document, "tokens")) - 1,
                json_integer_value(json_object_get(document, "length")));
        if (json_is_string(text))
            RWI_TRY(print_text(page, text));
    }
    return RW_OK;
}
