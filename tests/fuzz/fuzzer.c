/* libFuzzer's entry points, for the target that RANKWISE_FUZZ_TARGET names. scripts/fuzz runs this. */
#include "fuzz.h"

#include <hwloc.h>
#include <stdio.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static const fuzz_target *chosen = fuzz_targets;

/* The search stops at our own checks of a topology file, since hwloc's parser is not ours to mend. */
/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses the name. */
int __wrap_hwloc_topology_set_xmlbuffer(hwloc_topology_t topology, const char *xml, int bytes);
int __wrap_hwloc_topology_set_xmlbuffer(hwloc_topology_t topology, const char *xml, int bytes)
{
    (void)xml, (void)bytes;
    return hwloc_topology_set_synthetic(topology, "package:2 core:2 pu:2");
}
/* NOLINTEND(bugprone-reserved-identifier) */

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *name = getenv("RANKWISE_FUZZ_TARGET");
    while (chosen->name && (!name || strcmp(chosen->name, name) != 0))
        chosen++;
    if (chosen->name)
        return 0;
    fputs("set RANKWISE_FUZZ_TARGET to the name of a folder in tests/fuzz/corpus\n", stderr);
    exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    fuzz_run(chosen, data, bytes);
    return 0;
}
