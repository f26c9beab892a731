/* What the libraries inside a wheel get in place of a few outside symbols. Bundle.cmake renames them. */
#include <errno.h>
#include <stddef.h>
#include <stdio.h>

/* Distributions compile static archives for programs, so their code expects these variables to lie in the
 * same file as itself, and cannot otherwise be linked into an extension. */
FILE *rwi_shim_stdin, *rwi_shim_stdout, *rwi_shim_stderr;
char *rwi_shim_program_invocation_name;

__attribute__((constructor)) static void copy_variables(void)
{
    rwi_shim_stdin = stdin;
    rwi_shim_stdout = stdout;
    rwi_shim_stderr = stderr;
    rwi_shim_program_invocation_name = program_invocation_name;
}

static void *nothing(void)
{
    return NULL;
}
#define RETURNS_NULL(name) void *rwi_shim_##name(void) __attribute__((alias("nothing")))

/* hwloc would load the machine's hwloc plug-ins, which bind to whichever other hwloc is in the process and
 * share their state with it. rankwise needs none of them. */
RETURNS_NULL(dlopen);

/* hwloc asks udev only about disks, which rankwise does not list, and it carries on without. */
RETURNS_NULL(udev_new);
RETURNS_NULL(udev_unref);
RETURNS_NULL(udev_device_unref);
RETURNS_NULL(udev_device_new_from_subsystem_sysname);
RETURNS_NULL(udev_device_get_property_value);

/* zstd would report to any tracer in the process, which expects the contexts of another zstd. */
RETURNS_NULL(ZSTD_trace_decompress_begin);
RETURNS_NULL(ZSTD_trace_decompress_end);
