/* JSON and tables for the commands that describe the machine. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <rankwise/env.h>

#include <jansson.h>

/* null for RW_UNKNOWN. */
json_t *cli_json_number(int value);

/* null for NULL. Environment variables may hold any bytes: in text that is not UTF-8, all but ASCII become ?.
 */
json_t *cli_json_text(const char *text);

#endif
