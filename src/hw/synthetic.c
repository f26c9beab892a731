#include "hw/topology.h"

#include "base/error.h"
#include "hw/affinity.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Enough for every CPU to have a core and four caches of its own. */
#define MAX_OBJECTS (8 * RWI_MAX_CPUS)
/* hwloc's time grows with the cube of an object's children. */
#define MAX_CHILDREN 1024

/* hwloc sizes its sets by the largest index. */
static bool has_large_index(const char *description)
{
    for (const char *at = description; (at = strstr(at, "indexes="));) {
        for (const char *end = at + strcspn(at, " )"); at < end;) {
            char *next = NULL;
            if (*at == '-' || (isdigit((unsigned char)*at) && strtoull(at, &next, 10) >= RWI_MAX_CPUS))
                return true;
            at = next ? next : at + 1;
        }
    }
    return false;
}

rw_status rwi_check_synthetic(const char *description)
{
    /* A double cannot overflow before the loop ends. */
    double width = 1, objects = 1, attached = 0, children = 1;
    bool is_dropped = false; /* hwloc leaves instruction caches out, and their parents adopt. */
    const char *at = description;
    while (*at && width <= RWI_MAX_CPUS && children <= MAX_CHILDREN) {
        if (*at == '(' || *at == '[') {
            attached += *at == '[' ? width : 0;
            at = strchrnul(at, *at == '(' ? ')' : ']');
        } else if (isspace((unsigned char)*at) || *at == ')' || *at == ']') {
            at++;
        } else {
            /* A level is "TYPE:COUNT" or "COUNT", and the count may be octal or hexadecimal. */
            const char *colon = isdigit((unsigned char)*at) ? NULL : strchr(at, ':');
            char *end;
            double count = (double)strtoull(colon ? colon + 1 : at, &end, 0);
            if (count == 0)
                break;
            width *= count;
            children = is_dropped ? children * count : count;
            hwloc_obj_type_t type;
            is_dropped =
                colon && hwloc_type_sscanf(at, &type, NULL, 0) == 0 && hwloc_obj_type_is_icache(type);
            objects += width;
            at = end;
        }
    }
    if (width > RWI_MAX_CPUS || children > MAX_CHILDREN || attached > RWI_MAX_CPUS ||
        objects + attached > MAX_OBJECTS || has_large_index(description))
        return rwi_fail(RW_ERR_OVERFLOW,
                        "the topology \"%.200s\" is too large; describe at most %d CPUs and as many NUMA "
                        "nodes, with indexes below that, %d objects in all, and %d inside any one",
                        description, RWI_MAX_CPUS, MAX_OBJECTS, MAX_CHILDREN);
    return RW_OK;
}
