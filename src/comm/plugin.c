/* Finding, checking and opening the MPI plug-in that suits the launcher. */
#include <rankwise/env.h>
#include <rankwise/plugin.h>

#include "base/memory.h"
#include "comm/comm.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#define PLUGIN_VARIABLE "RANKWISE_MPI_PLUGIN"

/* From the folder of whatever holds this code: a shared library, a program, the Python extension. */
static const char *const plugin_folders[] = {"rankwise", "../" RW_LIBDIR "/rankwise", "../lib/rankwise", "."};

static bool find_own_folder(char folder[PATH_MAX])
{
    Dl_info info;
    void *map = NULL;
    if (!dladdr1(plugin_folders, &info, &map, RTLD_DL_LINKMAP) || !map)
        return false;
    const char *file = ((const struct link_map *)map)->l_name;
    if (!realpath(*file ? file : "/proc/self/exe", folder))
        return false;
    dirname(folder);
    return true;
}

/* Takes `candidate`, which may be NULL for lack of memory. */
static rw_status try_path(char *candidate, char **path)
{
    if (!candidate)
        return RW_ERR_NOMEM;
    *path = realpath(candidate, NULL);
    free(candidate);
    return *path ? RW_OK : RW_ERR_NOT_FOUND;
}

rw_status rw_comm_find_plugin(const char *name, char **path)
{
    RWI_REQUIRE(path);
    *path = NULL;
    RWI_REQUIRE(name);
    bool open_mpi = strcmp(name, "openmpi") == 0;
    if (!open_mpi && strcmp(name, "mpich") != 0)
        return rwi_fail(RW_ERR_INVALID, "there is no MPI plug-in called \"%s\"; use openmpi or mpich", name);

    const char *chosen = getenv("RANKWISE_PLUGIN_DIR");
    rw_status status =
        chosen && *chosen ? try_path(rwi_format("%s/mpi-%s.so", chosen, name), path) : RW_ERR_NOT_FOUND;
    char own[PATH_MAX];
    bool located = find_own_folder(own);
    for (size_t i = 0; located && status == RW_ERR_NOT_FOUND && i < RWI_COUNT(plugin_folders); i++)
        status = try_path(rwi_format("%s/%s/mpi-%s.so", own, plugin_folders[i], name), path);
    if (status != RW_ERR_NOT_FOUND)
        return status;
    return rwi_fail(
        status,
        "the plug-in mpi-%s.so is missing; install %s and build rankwise again, or name its folder "
        "in RANKWISE_PLUGIN_DIR",
        name, open_mpi ? "Open MPI (libopenmpi-dev)" : "MPICH (libmpich-dev)");
}

/* The only family of MPI that can start under this launcher, or NULL if that is not known. */
static const char *required_family(const rw_launch *launch)
{
    if (strcmp(launch->started_by, "openmpi") == 0 || strcmp(launch->started_by, "jsrun") == 0)
        return "openmpi";
    if (strcmp(launch->started_by, "hydra") == 0 || strcmp(launch->started_by, "mvapich") == 0)
        return "mpich";
    return NULL;
}

/* Schedulers start either family, through the process manager interface that they were asked to serve. */
static const char *likely_family(const rw_launch *launch)
{
    if (required_family(launch))
        return required_family(launch);
    if (strcmp(launch->started_by, "torchrun") == 0)
        return NULL;
    if (strcmp(launch->started_by, "pals") == 0 || getenv("PMI_RANK"))
        return "mpich";
    return getenv("PMIX_RANK") ? "openmpi" : NULL;
}

static rw_status choose_plugin(const rw_launch *launch, char **path)
{
    const char *choice = getenv(PLUGIN_VARIABLE);
    if (!choice || !*choice)
        choice = likely_family(launch);
    if (!choice)
        return rwi_fail(
            RW_ERR_UNSUPPORTED,
            "the launcher \"%s\" started %d ranks but offers no MPI; use mpirun, or srun --mpi=pmix or "
            "--mpi=pmi2, or give the communicator a transport, as rankwise.torch does",
            launch->launcher, launch->world_size);
    if (!strchr(choice, '/'))
        return rw_comm_find_plugin(choice, path);
    *path = rwi_strdup(choice);
    return *path ? RW_OK : RW_ERR_NOMEM;
}

static rw_status open_plugin(const rw_launch *launch, const char *path, int64_t timeout_ms, rw_transport *out)
{
    /* Global, because MPI loads components of its own against it; never closed, because MPI cannot restart.
     */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return rwi_fail(RW_ERR_SYSTEM,
                        "cannot load the MPI plug-in: %s; build rankwise again for this machine's MPI",
                        dlerror());
    const rw_plugin *plugin = dlsym(library, RW_PLUGIN_SYMBOL);
    if (!plugin || plugin->abi != RW_PLUGIN_ABI)
        return rwi_fail(RW_ERR_UNSUPPORTED, "%s is not a plug-in for rankwise %s; use the one built with it",
                        path, RW_VERSION_STRING);
    const char *required = required_family(launch);
    if (required && strcmp(plugin->name, required) != 0)
        return rwi_fail(RW_ERR_MISMATCH,
                        "%s is built for %s, but the launcher is %s; set " PLUGIN_VARIABLE
                        "=%s, or use %s's launcher",
                        path, plugin->name, launch->started_by, required, plugin->name);

    const char *error = "it gave no reason";
    rw_status status = plugin->open(timeout_ms, out, &error);
    if (status != RW_OK)
        return rwi_fail(status, "%s cannot start: %s", path, error);
    /* Under the wrong launcher MPI starts without complaint, as many worlds of one rank. */
    if (out->size != launch->world_size || out->rank != launch->rank)
        return rwi_fail(
            RW_ERR_MISMATCH,
            "%s makes this rank %d of %d, but the launcher \"%s\" says %d of %d; set " PLUGIN_VARIABLE
            " to the MPI that the launcher serves",
            path, out->rank, out->size, launch->launcher, launch->rank, launch->world_size);
    return RW_OK;
}

rw_status rwi_transport_for_launcher(int64_t timeout_ms, rw_transport *out)
{
    rw_launch *launch;
    RWI_TRY(rw_launch_discover(NULL, &launch));
    *out = (rw_transport){.struct_size = sizeof *out, .name = "single", .size = 1};
    char *path = NULL;
    rw_status status = launch->world_size > 1 ? choose_plugin(launch, &path) : RW_OK;
    if (path)
        status = open_plugin(launch, path, timeout_ms, out);
    free(path);
    rw_launch_destroy(launch);
    return status;
}
