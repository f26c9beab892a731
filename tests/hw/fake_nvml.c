/* A stand-in for NVML. It shares no declaration with the library, and writes structures by byte offset.
 *
 * FAKE_NVML describes the machine, as "gpus=4;name=NVIDIA T4;handle.2=15": KEY.N is for GPU N alone.
 * Each function below names its keys. Those that give a status default to 0, success. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    UNINITIALISED = 1,
    BAD_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    TOO_SMALL = 7
};
enum {
    MAX_GPUS = 16,
    SLOTS = 7,
    LINKS = 18,
    WHOLE = -1
};

typedef struct device {
    int index, slot;
} device;

static device devices[MAX_GPUS][SLOTS + 1];
int fake_nvml_users;

static const char *find(const char *key)
{
    size_t length = strlen(key);
    for (const char *at = getenv("FAKE_NVML"); at; at = strchr(at, ';')) {
        at += *at == ';';
        if (strncmp(at, key, length) == 0 && at[length] == '=')
            return at + length + 1;
    }
    return NULL;
}

static const char *setting(const char *key, int index, const char *fallback)
{
    char own[64];
    snprintf(own, sizeof own, "%s.%d", key, index);
    const char *value = find(own) ? find(own) : find(key);
    return value ? value : fallback;
}

static int number(const char *key, int index, int fallback)
{
    const char *value = setting(key, index, NULL);
    return value ? (int)strtol(value, NULL, 0) : fallback;
}

static int copy_text(const char *value, char *out, unsigned bytes)
{
    if (!fake_nvml_users)
        return UNINITIALISED;
    return snprintf(out, bytes, "%.*s", (int)strcspn(value, ";"), value) < (int)bytes ? 0 : TOO_SMALL;
}

static device *handle_of(int index, int slot)
{
    devices[index][slot + 1] = (device){index, slot};
    return &devices[index][slot + 1];
}

int nvmlInit_v2(void)
{
    int status = number("init", 0, 0);
    fake_nvml_users += status == 0;
    return status;
}

int nvmlShutdown(void)
{
    return fake_nvml_users-- > 0 ? 0 : UNINITIALISED;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = (unsigned)number("gpus", 0, 4);
    return fake_nvml_users ? number("count", 0, 0) : UNINITIALISED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **out)
{
    int status = index < MAX_GPUS ? number("handle", (int)index, 0) : BAD_ARGUMENT;
    if (status == 0)
        *out = handle_of((int)index, WHOLE);
    return status;
}

int nvmlDeviceGetName(const device *gpu, char *name, unsigned bytes)
{
    return copy_text(gpu->slot == WHOLE ? setting("name", gpu->index, "NVIDIA H100") : "MIG 1g.10gb", name,
                     bytes);
}

int nvmlDeviceGetUUID(const device *gpu, char *uuid, unsigned bytes)
{
    char text[64];
    if (gpu->slot == WHOLE)
        snprintf(text, sizeof text, "GPU-a%x32f937-0000-1111-2222-333344445555", gpu->index);
    else
        snprintf(text, sizeof text, "MIG-b%x%x2f937-0000-1111-2222-333344445555", gpu->index, gpu->slot);
    int status = number("uuid", gpu->index, 0);
    return status ? status : copy_text(text, uuid, bytes);
}

#if AGE < 2
int nvmlDeviceGetPciInfo_v3(const device *gpu, char *pci)
{
    uint32_t place[3] = {(uint32_t)number("domain", gpu->index, 0),
                         (uint32_t)number("bus", gpu->index, 0x1a + 0x10 * gpu->index), 0};
    memset(pci, 0, 68);
    memcpy(pci + 16, place, sizeof place);
    snprintf(pci + 36, 32, "%08X:%02X:00.0", place[0], place[1]);
    return number("pci", gpu->index, 0);
}
#endif

#if AGE < 1
const char *nvmlErrorString(int status)
{
    return status == 9    ? "Driver Not Loaded"
           : status == 18 ? "Driver/library version mismatch"
                          : "Unknown Error";
}

int nvmlSystemGetDriverVersion(char *version, unsigned bytes)
{
    return copy_text(setting("driver", 0, "570.86.15"), version, bytes);
}

int nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    *version = 12080;
    return 0;
}

int nvmlDeviceGetMemoryInfo(const device *gpu, uint64_t *memory)
{
    memory[0] = (uint64_t)(gpu->slot == WHOLE ? 80 : 10) << 30;
    memory[1] = 1;
    memory[2] = 2;
    return number("memory", gpu->index, 0);
}

int nvmlDeviceGetCudaComputeCapability(const device *gpu, int *major, int *minor)
{
    *major = number("sm", gpu->index, 90) / 10;
    *minor = number("sm", gpu->index, 90) % 10;
    return 0;
}

int nvmlDeviceGetCpuAffinity(const device *gpu, unsigned words, unsigned long *mask)
{
    memset(mask, 0, words * sizeof *mask);
    mask[0] = (unsigned long)number("cpus", gpu->index, 0);
    return 0;
}

int nvmlDeviceGetP2PStatus(const device *from, const device *to, int capability, int *status)
{
    const char *key = capability == 0 ? "p2p_read" : "p2p_write";
    *status = number(key, from->index, 0) | number(key, to->index, 0);
    return number("p2p", 0, 0);
}

int nvmlDeviceGetNvLinkState(const device *gpu, unsigned link, int *active)
{
    int links = number("links", gpu->index, 0);
    *active = (int)link < links;
    return link >= LINKS ? BAD_ARGUMENT : links ? 0 : NOT_SUPPORTED;
}

/* "mig" is a bit mask of the slots that hold an instance. */
int nvmlDeviceGetMigMode(const device *gpu, unsigned *current, unsigned *pending)
{
    *current = number("mig", gpu->index, -1) >= 0;
    *pending = !*current;
    return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(const device *gpu, unsigned *count)
{
    *count = gpu->slot == WHOLE ? SLOTS : 0;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(const device *gpu, unsigned slot, device **out)
{
    if (slot >= SLOTS || !(number("mig", gpu->index, 0) >> slot & 1))
        return NOT_FOUND;
    *out = handle_of(gpu->index, (int)slot);
    return 0;
}

int nvmlDeviceGetGpuInstanceId(const device *instance, unsigned *id)
{
    *id = 7 + (unsigned)instance->slot;
    return 0;
}

int nvmlDeviceGetComputeInstanceId(const device *instance, unsigned *id)
{
    *id = 0;
    return instance->slot == WHOLE ? NOT_SUPPORTED : 0;
}
#endif
