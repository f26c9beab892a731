/* Numbers as people write them in options, read and printed the same in every locale. */
#ifndef RWI_OPTIONS_NUMBER_H
#define RWI_OPTIONS_NUMBER_H

#include <rankwise/options.h>

#define RWI_NUMBER_BYTES 32

/* The member in use follows from the option's type. */
typedef union rwi_number {
    int64_t integer;
    uint64_t seed;
    double real;
} rwi_number;

/* The message says what is wrong, and leaves the option and the value for the caller to name. */
RW_NODISCARD rw_status rwi_number_parse(rw_option_type type, const char *text, rwi_number *out);

/* Whether it is a number such as 10.000 or 1,000,000, perhaps with a list's comma after it. */
bool rwi_number_is_grouped(const char *text);

/* Fails if two items of a list are the pieces of a number such as 10,000. */
RW_NODISCARD rw_status rwi_number_check_neighbours(const char *first, const char *second);

/* The shortest text that reads back as the same number. */
void rwi_number_print(rw_option_type type, rwi_number number, char text[RWI_NUMBER_BYTES]);

/* Negative, zero or positive, like strcmp(). */
int rwi_number_compare(rw_option_type type, rwi_number a, rwi_number b);

#endif
