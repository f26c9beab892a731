#include "cli.h"

#include <rankwise/env.h>

#include <stdlib.h>
#include <string.h>

json_t *cli_json_number(int value)
{
    return value == RW_UNKNOWN ? json_null() : json_integer(value);
}

json_t *cli_json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *value = json_string(text);
    char *ascii = value ? NULL : strdup(text);
    if (!ascii)
        return value;
    for (char *at = ascii; *at; at++) {
        if ((unsigned char)*at >= 0x80)
            *at = '?';
    }
    value = json_string(ascii);
    free(ascii);
    return value;
}

void cli_json_append(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}

json_t *cli_json_numbers(const int *numbers, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        cli_json_append(&list, json_integer(numbers[i]));
    return list;
}

json_t *cli_json_shape(const int64_t *shape, int ndim)
{
    json_t *list = json_array();
    for (int dim = 0; dim < ndim; dim++)
        cli_json_append(&list, json_integer(shape[dim]));
    return list;
}
