/* Whether peer-to-peer copies and InfiniBand are usable. */
#include "base/file.h"
#include "hw/inventory.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

/* The RTX 4050 to 4090. The Quadro RTX 4000 and the RTX 4000 Ada are other cards. */
static bool is_rtx_40(const char *name)
{
    const char *model = strstr(name, "RTX 40");
    return model && model[6] >= '5' && model[6] <= '9' && model[7] == '0';
}

static bool predates_rtx_40_fix(const char *version)
{
    static const long fixed[] = {550, 40, 7};
    for (int i = 0; i < 3; i++) {
        char *end;
        long part = strtol(version, &end, 10);
        if (part != fixed[i])
            return part < fixed[i];
        version = end + (*end == '.');
    }
    return false;
}

/* Those drivers claim peer access that the cards lack, and transfers then hang or copy zeros. */
static void judge_rtx_40(rwi_inventory *inventory)
{
    rw_gpus *gpus = &inventory->gpus;
    bool present = false;
    for (int i = 0; i < gpus->visible_count; i++)
        present |= is_rtx_40(gpus->visible[i]->name);
    if (!present || gpus->visible_count < 2 ||
        (gpus->driver_version && !predates_rtx_40_fix(gpus->driver_version)))
        return;
    rw_verdict verdict = {RW_ANSWER_UNKNOWN,
                          "RTX 40 cards need driver 550.40.07, and its version is unknown"};
    if (gpus->driver_version)
        verdict = (rw_verdict){
            RW_ANSWER_NO, rwi_inventory_text(inventory, "RTX 40 cards need driver 550.40.07 or later, not %s",
                                             gpus->driver_version)};
    gpus->peer_to_peer = gpus->infiniband = verdict;
}

static rw_verdict judge_ports(rwi_inventory *inventory, const char *root)
{
    const char *folder = rwi_inventory_text(inventory, "%s/sys/class/infiniband/", root);
    glob_t ports;
    if (glob(rwi_inventory_text(inventory, "%s*/ports/*", folder), 0, NULL, &ports) != 0) {
        globfree(&ports);
        return (rw_verdict){RW_ANSWER_NO, "sysfs lists no adapter"};
    }
    rw_verdict verdict = {RW_ANSWER_NO, "no adapter has an active port"};
    for (size_t i = 0; i < ports.gl_pathc && verdict.answer != RW_ANSWER_YES; i++) {
        const char *port = ports.gl_pathv[i], *adapter = port + strlen(folder);
        char state[64], layer[64];
        if (!rwi_sysfs_read(state, sizeof state, "%s/state", port)) {
            verdict =
                (rw_verdict){RW_ANSWER_UNKNOWN, rwi_inventory_text(inventory, "cannot read %s/state: %s",
                                                                   port, strerror(errno))};
        } else if (strstr(state, "ACTIVE")) {
            rwi_sysfs_read(layer, sizeof layer, "%s/link_layer", port);
            verdict = (rw_verdict){
                RW_ANSWER_YES,
                rwi_inventory_text(inventory, "%.*s has an active port%s", (int)strcspn(adapter, "/"),
                                   adapter, strcmp(layer, "Ethernet") == 0 ? ", over Ethernet" : "")};
        }
    }
    globfree(&ports);
    return verdict;
}

static bool is_disabled_by(const char *variable)
{
    const char *value = getenv(variable);
    return value && strtol(value, NULL, 10) != 0;
}

void rwi_judge_interconnect(rwi_inventory *inventory, const char *root)
{
    rw_gpus *gpus = &inventory->gpus;
    if (gpus->visible_count < 2)
        gpus->peer_to_peer = (rw_verdict){RW_ANSWER_UNKNOWN, "fewer than two GPUs are visible"};
    gpus->infiniband = judge_ports(inventory, root);
    judge_rtx_40(inventory);
    if (is_disabled_by("NCCL_P2P_DISABLE"))
        gpus->peer_to_peer = (rw_verdict){RW_ANSWER_NO, "NCCL_P2P_DISABLE is set"};
    if (is_disabled_by("NCCL_IB_DISABLE"))
        gpus->infiniband = (rw_verdict){RW_ANSWER_NO, "NCCL_IB_DISABLE is set"};
}
