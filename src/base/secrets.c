#include "base/secrets.h"

#include "base/memory.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
#define ALPHANUMERIC LOWER UPPER DIGITS
#define ENDS_WORD " \t\r\n\"'"
#define MAX_NAME_BYTES 96
#define RANDOM_STRETCH 16
#define SHORTEST_TOKEN 8

/* Each list has a space on both sides of every word. */
static const char always_secret[] = " password passwords passwd passcode passphrase secret secrets "
                                    "credential credentials creds apikey accesskey "
                                    "secretkey authtoken authorization cookie webhook ";
static const char secret_when_last[] = " auth pass pwd pw pat jwt bearer ";
static const char keys[] = " key keys token tokens ";

/* Before "key" or "token", these make it a credential. */
static const char issuers[] =
    " access account admin anthropic api app auth aws azure clearml client comet consumer encryption gcp "
    "gemini github google hf hub huggingface license master mlflow neptune openai private service signing "
    "slack ssh subscription wandb ";

/* Before "key", "token" or "pass", these make it a part of the data or of the model. */
static const char subjects[] =
    " additional answer assistant audio backward blank bos bot cache class cls data delimiter end eod eol "
    "eom eos eot extra fill fim first forward id image img index input instruction json label last mask max "
    "media metric middle min new newline num output pad padding per placeholder prefix prompt public "
    "response second sentinel sep separator sort sos special split start stop suffix system target task text "
    "think train trigger unk unknown video vision ";

/* As the last word, these say where a credential is or how it is used. */
static const char about_a_secret[] =
    " column dir env field file files format header method mode name path policy source type var variable ";

static bool is_one_of(char character, const char *set)
{
    return character && strchr(set, character);
}

static bool is_listed(const char *list, const char *word)
{
    char padded[MAX_NAME_BYTES + 3];
    snprintf(padded, sizeof padded, " %s ", word);
    return strstr(list, padded);
}

/* Words part at anything but a letter, and before a capital that follows a small letter. */
typedef struct name_words {
    char letters[2 * MAX_NAME_BYTES];
    const char *words[MAX_NAME_BYTES];
    size_t count;
} name_words;

static void split_name(const char *name, size_t length, name_words *out)
{
    char *end = out->letters;
    out->count = 0;
    length = strnlen(name, RWI_MIN(length, MAX_NAME_BYTES - 1));
    for (size_t at = 0; at < length;) {
        if (!is_one_of(name[at], LOWER UPPER)) {
            at++;
            continue;
        }
        out->words[out->count++] = end;
        while (at < length && is_one_of(name[at], UPPER))
            *end++ = (char)(name[at++] - 'A' + 'a');
        while (at < length && is_one_of(name[at], LOWER))
            *end++ = name[at++];
        *end++ = '\0';
    }
}

/* Whether the word at `text` has a long stretch that mixes the characters of two sets, as no name does. */
static bool has_random_stretch(const char *text, const char *one, const char *other)
{
    size_t stretch = 0;
    bool has_one = false, has_other = false;
    for (size_t at = 0; at < MAX_NAME_BYTES && is_one_of(text[at], ALPHANUMERIC "+/_-.:"); at++) {
        stretch = is_one_of(text[at], ALPHANUMERIC) ? stretch + 1 : 0;
        has_one = stretch && (has_one || is_one_of(text[at], one));
        has_other = stretch && (has_other || is_one_of(text[at], other));
        if (stretch >= RANDOM_STRETCH && has_one && has_other)
            return true;
    }
    return false;
}

static bool is_hidden(const char *value)
{
    return strncmp(value, RWI_HIDDEN, strlen(RWI_HIDDEN)) == 0;
}

/* What was hidden counts too, so that a saved value is known for what it is. */
static bool is_random(const char *value)
{
    return is_hidden(value) || has_random_stretch(value, LOWER UPPER, DIGITS);
}

/* Whether the word at `text` could not be the next one of a sentence. */
static bool is_no_prose(const char *text)
{
    size_t length = strspn(text, ALPHANUMERIC "+/=_-.:");
    return is_hidden(text) || (length >= SHORTEST_TOKEN && is_one_of(*text, ALPHANUMERIC) &&
                               strcspn(text + 1, UPPER DIGITS "_") + 1 < length);
}

/* `word` is one of `keys`, which serve data sets and tokenizers as often as they serve accounts. */
static bool is_secret_key(const char *before, const char *word, const char *after, const char *value)
{
    bool is_token = strcmp(word, "token") == 0;
    if (is_one_of(*value, "<["))
        return false;
    /* A cache's key may be random, but no token of a vocabulary is. */
    if (is_listed(subjects, before))
        return is_token && is_random(value);
    size_t length = strcspn(value, DIGITS);
    bool is_label = *before && length < SHORTEST_TOKEN && !value[length]; /* Such as en_XX. */
    return is_listed(issuers, before) || is_listed(issuers, after) || (is_token && !*after && !is_label) ||
           is_random(value);
}

/* PGPASSWORD, hftoken and their like have no mark between their words. */
static bool is_joined_secret(const char *word, const char *value)
{
    static const char *const endings[] = {"token", "key", "secret"};
    for (size_t i = 0; i < RWI_COUNT(endings); i++) {
        const char *ending = strstr(word, endings[i]);
        if (!ending || ending == word || strcmp(ending, endings[i]) != 0)
            continue;
        char before[MAX_NAME_BYTES];
        snprintf(before, sizeof before, "%.*s", (int)(ending - word), word);
        return is_secret_key(before, ending, "", value);
    }
    return strstr(word, "password");
}

bool rwi_names_secret(const char *name, size_t length, const char *value)
{
    name_words split;
    split_name(name, length, &split);
    /* Such an option holds either the name of a header or, as in "Basic TOKEN", its value. */
    if (split.count > 1 && strcmp(split.words[split.count - 1], "header") == 0 &&
        (is_random(value) || strchr(value, ' ')))
        split.count--;
    if (split.count == 0 || is_listed(about_a_secret, split.words[split.count - 1]))
        return false;
    for (size_t i = 0; i < split.count; i++) {
        const char *word = split.words[i], *before = i > 0 ? split.words[i - 1] : "";
        const char *after = i + 1 < split.count ? split.words[i + 1] : "";
        if (is_listed(always_secret, word) || is_joined_secret(word, value) ||
            (strcmp(word, "login") == 0 && is_random(value)) ||
            (!*after && is_listed(secret_when_last, word) && !is_listed(subjects, before)) ||
            (is_listed(keys, word) && is_secret_key(before, word, after, value)))
            return true;
    }
    return false;
}

static bool is_in_next_url(const char *text)
{
    return strncmp(text, "://", 3) == 0 || strncmp(text, ":" RWI_HIDDEN "@", strlen(RWI_HIDDEN) + 2) == 0;
}

/* `authority` follows a URL's "://". People paste passwords unescaped, so one may hold a slash or an @. */
static const char *url_password(const char *text, const char *authority, size_t *length)
{
    const char *start = authority + strcspn(authority, ":/?#[" ENDS_WORD);
    if (*start != ':') {
        /* A lone name before a web address is a token, as in https://TOKEN@github.com. */
        const char *at = memrchr(authority, '@', (size_t)(start - authority));
        bool is_web = (authority - text >= 8 && strncasecmp(authority - 8, "https", 5) == 0) ||
                      (authority - text >= 7 && strncasecmp(authority - 7, "http", 4) == 0);
        *length = at ? (size_t)(at - authority) : 0;
        return is_web && *length > 0 ? authority : NULL;
    }
    size_t digits = strspn(++start, DIGITS);
    if (digits > 0 && digits <= 5 && start[digits] == '/')
        return NULL;
    const char *last_at = NULL;
    for (const char *at = start; *at && !is_one_of(*at, " \t\r\n") && !is_in_next_url(at); at++) {
        if (last_at && is_one_of(*at, "/?"))
            break;
        last_at = *at == '@' ? at : last_at;
    }
    *length = last_at ? (size_t)(last_at - start) : 0;
    return *length > 0 ? start : NULL;
}

/* Folders have names such as pass=2 and hf_BertForMaskedLM. */
static bool is_in_path(const char *text, const char *at)
{
    const char *start = at;
    while (start > text && at - start < PATH_MAX && !is_one_of(start[-1], ",;?&" ENDS_WORD))
        start--;
    return memchr(start, '/', (size_t)(at - start)) && !memmem(start, (size_t)(at - start), "://", 3);
}

/* `sign` parts NAME=VALUE, "NAME": "VALUE", NAME: VALUE or --NAME VALUE. */
static const char *pair_value(const char *text, const char *sign, bool urls_only, size_t *length)
{
    bool quoted_name = sign > text && is_one_of(sign[-1], "\"'");
    const char *name_end = sign - quoted_name, *name = name_end;
    while (name > text && name_end - name < MAX_NAME_BYTES && is_one_of(name[-1], ALPHANUMERIC "_-"))
        name--;
    const char *value = sign + 1 + (*sign == ':' && sign[1] == ' ');
    char quote[2] = {(char)(is_one_of(*value, "\"'") ? *value++ : '\0')};
    bool in_query = *sign == '=' && name > text && is_one_of(name[-1], "?&");
    bool is_pair = *sign == '=' ||
                   (*sign == ':' && ((quoted_name && *quote) || strncasecmp(name, "x-", 2) == 0)) ||
                   ((*sign == ':' ? sign[1] == ' ' : strncmp(name, "--", 2) == 0) && is_no_prose(value));
    if (urls_only ? !in_query : !is_pair)
        return NULL;
    /* The signatures of Azure's, Amazon's and Google's signed URLs. */
    bool signs = in_query && ((name_end - name == 3 && strncasecmp(name, "sig", 3) == 0) ||
                              (name_end - name >= 9 && strncasecmp(name_end - 9, "signature", 9) == 0));
    if ((!signs && !rwi_names_secret(name, (size_t)(name_end - name), value)) || is_in_path(text, name))
        return NULL;
    *length = strcspn(value, *quote ? quote : in_query ? "&#" ENDS_WORD : ";" ENDS_WORD);
    return *length > 0 ? value : NULL;
}

static const char *known_token(const char *text, const char *word, size_t *length)
{
    static const char *const prefixes[] = {"hf_",   "ghp_",  "gho_", "ghs_",      "github_pat_", "glpat-",
                                           "xoxb-", "xoxp-", "sk-",  "wandb_v1_", "gsk_"};
    static const char *const openings[][2] = {{"Bearer ", ENDS_WORD},
                                              {"Authorization: ", "\r\n\"'"},
                                              {"PRIVATE KEY-----", "\""},
                                              {"hooks.slack.com/", ENDS_WORD},
                                              {"api/webhooks/", ENDS_WORD},
                                              {"webhook.office.com/", ENDS_WORD},
                                              {"api.telegram.org/bot", "/" ENDS_WORD}};
    for (size_t i = 0; i < RWI_COUNT(prefixes); i++) {
        if (strncmp(word, prefixes[i], strlen(prefixes[i])) == 0 && has_random_stretch(word, LOWER, UPPER) &&
            !is_in_path(text, word)) {
            *length = strspn(word, ALPHANUMERIC "_-");
            return word;
        }
    }
    for (size_t i = 0; i < RWI_COUNT(openings); i++) {
        size_t skipped = strlen(openings[i][0]);
        if (strncmp(word, openings[i][0], skipped) == 0 &&
            (*length = strcspn(word + skipped, openings[i][1])))
            return word + skipped;
    }
    return NULL;
}

const char *rwi_find_secret(const char *text, bool urls_only, size_t *length)
{
    const char *found = NULL;
    for (const char *at = text; *at && !found; at++) {
        if (strncmp(at, "://", 3) == 0)
            found = url_password(text, at + 3, length);
        else if (*at == '=' || *at == ':' || *at == ' ')
            found = pair_value(text, at, urls_only, length);
        else if (!urls_only && (at == text || !is_one_of(at[-1], ALPHANUMERIC)))
            found = known_token(text, at, length);
    }
    return found;
}

char *rwi_hide_secrets(const char *text, bool urls_only)
{
    /* At worst, every character is a credential. */
    char *hidden = rwi_calloc(strlen(text) + 1, strlen(RWI_HIDDEN)), *end = hidden;
    if (!hidden)
        return NULL;
    size_t length;
    for (const char *secret; (secret = rwi_find_secret(text, urls_only, &length)); text = secret + length)
        end = stpcpy(mempcpy(end, text, (size_t)(secret - text)), RWI_HIDDEN);
    stpcpy(end, text);
    return hidden;
}
