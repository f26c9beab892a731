/** @file
 *  The interface between the library and a transport plug-in. Programs do not need it. */
#ifndef RANKWISE_PLUGIN_H
#define RANKWISE_PLUGIN_H

#include <rankwise/comm.h>

#define RW_PLUGIN_ABI 1
#define RW_PLUGIN_SYMBOL "rw_transport_plugin"

/** What a plug-in exports under RW_PLUGIN_SYMBOL. */
typedef struct rw_plugin {
    int abi;
    const char *name; /**< "openmpi" or "mpich": the family of launchers that it can run under. */
    /** Fills `*out`, or points `*error` at a message. Collective. */
    rw_status (*open)(int64_t timeout_ms, rw_transport *out, const char **error);
} rw_plugin;

#endif
