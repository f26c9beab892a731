/* Pieces of the commands' JSON. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <rankwise/env.h>

#include <jansson.h>

/* null for RW_UNKNOWN. */
json_t *cli_json_number(int value);

json_t *cli_json_numbers(const int *numbers, int count);

/* null for NULL. Variables may hold any bytes: in text that is not UTF-8, all but ASCII become ?. */
json_t *cli_json_text(const char *text);

/* Takes `item`. Without memory the list is released and becomes NULL, which cli_print_json() reports. */
void cli_json_append(json_t **list, json_t *item);

#endif
