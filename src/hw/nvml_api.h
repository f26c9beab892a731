/* The part of NVML that is used, declared here so that building needs no NVIDIA header.
 * tests/hw/test_nvml_header.c holds it against the real one. */
#ifndef RWI_HW_NVML_API_H
#define RWI_HW_NVML_API_H

/* That test defines these names as NVIDIA's own types, to compare whole signatures. */
#ifndef RWI_NVML_TYPES_GIVEN
typedef int rwi_nvml_status, rwi_nvml_p2p_capability, rwi_nvml_p2p_status, rwi_nvml_link_state;
typedef struct rwi_nvml_opaque *rwi_nvml_device;
typedef struct rwi_nvml_pci rwi_nvml_pci;
typedef struct rwi_nvml_memory rwi_nvml_memory;
#endif

struct rwi_nvml_pci {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

struct rwi_nvml_memory {
    unsigned long long total, free, used;
};

enum {
    RWI_NVML_SUCCESS = 0,
    RWI_NVML_NOT_SUPPORTED = 3,
    RWI_NVML_NO_PERMISSION = 4,
    RWI_NVML_DRIVER_NOT_LOADED = 9,
    RWI_NVML_GPU_LOST = 15,
    RWI_NVML_RESET_REQUIRED = 16,
    RWI_NVML_BLOCKED_BY_OS = 17,
    RWI_NVML_VERSION_MISMATCH = 18,

    RWI_NVML_P2P_READ = 0,
    RWI_NVML_P2P_WRITE = 1,
    RWI_NVML_P2P_OK = 0,
    RWI_NVML_P2P_UNKNOWN = 6,

    RWI_NVML_MIG_ENABLED = 1,
    RWI_NVML_LINK_ACTIVE = 1,
    RWI_NVML_TEXT_BYTES = 96,
};

/* X(symbol, parameters). The versioned names matter: the plain ones are older ABIs. */
/* clang-format off */
#define RWI_NVML_REQUIRED(X)                                                                                 \
    X(nvmlInit_v2, (void))                                                                                   \
    X(nvmlShutdown, (void))                                                                                  \
    X(nvmlDeviceGetCount_v2, (unsigned *))                                                                   \
    X(nvmlDeviceGetHandleByIndex_v2, (unsigned, rwi_nvml_device *))                                          \
    X(nvmlDeviceGetName, (rwi_nvml_device, char *, unsigned))                                                \
    X(nvmlDeviceGetUUID, (rwi_nvml_device, char *, unsigned))                                                \
    X(nvmlDeviceGetPciInfo_v3, (rwi_nvml_device, rwi_nvml_pci *))

/* An older driver may lack any of these. */
#define RWI_NVML_OPTIONAL(X)                                                                                 \
    X(nvmlSystemGetDriverVersion, (char *, unsigned))                                                        \
    X(nvmlSystemGetCudaDriverVersion_v2, (int *))                                                            \
    X(nvmlDeviceGetMemoryInfo, (rwi_nvml_device, rwi_nvml_memory *))                                         \
    X(nvmlDeviceGetCudaComputeCapability, (rwi_nvml_device, int *, int *))                                   \
    X(nvmlDeviceGetCpuAffinity, (rwi_nvml_device, unsigned, unsigned long *))                                \
    X(nvmlDeviceGetP2PStatus, (rwi_nvml_device, rwi_nvml_device, rwi_nvml_p2p_capability, rwi_nvml_p2p_status *)) \
    X(nvmlDeviceGetNvLinkState, (rwi_nvml_device, unsigned, rwi_nvml_link_state *))                          \
    X(nvmlDeviceGetMigMode, (rwi_nvml_device, unsigned *, unsigned *))                                       \
    X(nvmlDeviceGetMaxMigDeviceCount, (rwi_nvml_device, unsigned *))                                         \
    X(nvmlDeviceGetMigDeviceHandleByIndex, (rwi_nvml_device, unsigned, rwi_nvml_device *))                   \
    X(nvmlDeviceGetGpuInstanceId, (rwi_nvml_device, unsigned *))                                             \
    X(nvmlDeviceGetComputeInstanceId, (rwi_nvml_device, unsigned *))
/* clang-format on */

typedef struct rwi_nvml {
#define RWI_NVML_MEMBER(symbol, parameters)                                                                  \
    rwi_nvml_status(*symbol) parameters; /* NOLINT(bugprone-macro-*) */
    RWI_NVML_REQUIRED(RWI_NVML_MEMBER)
    RWI_NVML_OPTIONAL(RWI_NVML_MEMBER)
    const char *(*nvmlErrorString)(rwi_nvml_status);
} rwi_nvml;

#endif
