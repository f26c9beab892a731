/* Holds our declarations of NVML against NVIDIA's header, where that is installed. */
#include "testing.h"

#include <stdio.h>

#ifdef HAVE_NVML_H
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#define RWI_NVML_TYPES_GIVEN
typedef nvmlReturn_t rwi_nvml_status;
typedef nvmlGpuP2PCapsIndex_t rwi_nvml_p2p_capability;
typedef nvmlGpuP2PStatus_t rwi_nvml_p2p_status;
typedef nvmlEnableState_t rwi_nvml_link_state;
typedef nvmlDevice_t rwi_nvml_device;
typedef nvmlPciInfo_t rwi_nvml_pci;
typedef nvmlMemory_t rwi_nvml_memory;
#include "hw/nvml_api.h"

#define SAME_SIGNATURE(symbol, parameters)                                                                   \
    assert_true(__builtin_types_compatible_p(__typeof__(&(symbol)), __typeof__(((rwi_nvml *)0)->symbol)));
#define SAME_FIELD(ours, our_field, theirs, their_field)                                                     \
    assert_int_equal(offsetof(struct ours, our_field), offsetof(theirs, their_field))

TEST(declarations_match_the_header)
{
    printf("checking against the header of NVML %d\n", NVML_API_VERSION);
    RWI_NVML_REQUIRED(SAME_SIGNATURE)
    RWI_NVML_OPTIONAL(SAME_SIGNATURE)
    SAME_SIGNATURE(nvmlErrorString, ())

    const size_t enum_sizes[] = {sizeof(nvmlReturn_t), sizeof(nvmlGpuP2PCapsIndex_t),
                                 sizeof(nvmlGpuP2PStatus_t), sizeof(nvmlEnableState_t)};
    for (size_t i = 0; i < sizeof enum_sizes / sizeof *enum_sizes; i++)
        assert_int_equal(enum_sizes[i], sizeof(int));
    assert_int_equal(sizeof(nvmlDevice_t), sizeof(void *));
    assert_int_equal(sizeof(struct rwi_nvml_pci), sizeof(nvmlPciInfo_t));
    SAME_FIELD(rwi_nvml_pci, domain, nvmlPciInfo_t, domain);
    SAME_FIELD(rwi_nvml_pci, bus, nvmlPciInfo_t, bus);
    SAME_FIELD(rwi_nvml_pci, device, nvmlPciInfo_t, device);
    assert_int_equal(sizeof(struct rwi_nvml_memory), sizeof(nvmlMemory_t));
    SAME_FIELD(rwi_nvml_memory, total, nvmlMemory_t, total);

    const int constants[][2] = {
        {RWI_NVML_SUCCESS, NVML_SUCCESS},
        {RWI_NVML_NOT_SUPPORTED, NVML_ERROR_NOT_SUPPORTED},
        {RWI_NVML_NO_PERMISSION, NVML_ERROR_NO_PERMISSION},
        {RWI_NVML_DRIVER_NOT_LOADED, NVML_ERROR_DRIVER_NOT_LOADED},
        {RWI_NVML_GPU_LOST, NVML_ERROR_GPU_IS_LOST},
        {RWI_NVML_RESET_REQUIRED, NVML_ERROR_RESET_REQUIRED},
        {RWI_NVML_BLOCKED_BY_OS, NVML_ERROR_OPERATING_SYSTEM},
        {RWI_NVML_VERSION_MISMATCH, NVML_ERROR_LIB_RM_VERSION_MISMATCH},
        {RWI_NVML_P2P_READ, NVML_P2P_CAPS_INDEX_READ},
        {RWI_NVML_P2P_WRITE, NVML_P2P_CAPS_INDEX_WRITE},
        {RWI_NVML_P2P_OK, NVML_P2P_STATUS_OK},
        {RWI_NVML_P2P_UNKNOWN, NVML_P2P_STATUS_UNKNOWN},
        {RWI_NVML_MIG_ENABLED, NVML_DEVICE_MIG_ENABLE},
        {RWI_NVML_LINK_ACTIVE, NVML_FEATURE_ENABLED},
        {RWI_NVML_TEXT_BYTES, NVML_DEVICE_NAME_V2_BUFFER_SIZE},
        {RWI_NVML_TEXT_BYTES, NVML_DEVICE_UUID_V2_BUFFER_SIZE},
    };
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        assert_int_equal(constants[i][0], constants[i][1]);
}
#else
TEST(declarations_match_the_header)
{
    puts("skipped: nvml.h is not installed; name its folder with -DRW_NVML_INCLUDE_DIR");
    skip();
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(declarations_match_the_header)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
