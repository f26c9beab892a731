/* GPU discovery, against fake_nvml.c and against sysfs trees written here. */
#include "testing.h"

#include <rankwise/hw.h>

#include <dlfcn.h>
#include <stdio.h>

#define NVML(folder) TEST_LIB "/" folder "/libnvidia-ml.so.1"
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define GPU_1 "GPU-a132f937-0000-1111-2222-333344445555"
#define NODES "sys/devices/virtual/kfd/kfd/topology/nodes"

static rw_gpus *gpus;

static void set_variable(const char *name, const char *value)
{
    assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

static int clean_up(void **state)
{
    (void)state;
    static const char *const names[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                        "CUDA_DEVICE_ORDER",    "NCCL_P2P_DISABLE",     "NCCL_IB_DISABLE"};
    for (size_t i = 0; i < COUNT(names); i++)
        unsetenv(names[i]);
    rw_gpus_destroy(gpus);
    gpus = NULL;
    return 0;
}

static void look(const char *library, const char *machine, const char *root)
{
    set_variable("FAKE_NVML", machine);
    rw_gpus_options options = RW_GPUS_OPTIONS_INIT;
    options.nvml_library = library;
    options.root = testing_path(root);
    rw_gpus_destroy(gpus);
    assert_ok(rw_gpus_create(&options, &gpus));
}

static void look_at_nvidia(const char *machine)
{
    look(NVML("nvml"), machine, "empty");
}

/* The visible GPUs' places among the installed ones, as digits. */
static const char *visible_places(void)
{
    static char places[32];
    size_t count = 0;
    for (int i = 0; i < gpus->visible_count; i++) {
        for (int place = 0; place < gpus->installed_count; place++) {
            if (gpus->installed[place] == gpus->visible[i])
                places[count++] = (char)('0' + place);
        }
    }
    places[count] = '\0';
    assert_int_equal(count, gpus->visible_count);
    return places;
}

static void assert_has(const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

/* Exactly one warning that says `text`, or none for NULL. */
static void assert_warning(const char *text)
{
    assert_int_equal(gpus->warning_count, text != NULL);
    if (text) {
        assert_has(gpus->warnings[0].message, text);
        assert_true(strlen(gpus->warnings[0].remedy) > 0);
    }
}

TEST(nvml_describes_each_gpu_and_is_shut_down)
{
    look_at_nvidia("gpus=2;links=18;domain.1=0x1000a");
    assert_string_equal(visible_places(), "01");
    assert_string_equal(gpus->driver_version, "570.86.15");
    assert_int_equal(gpus->cuda_version, 12080);
    assert_warning(NULL);
    const rw_gpu *gpu = gpus->visible[1];
    assert_string_equal(gpu->vendor, "nvidia");
    assert_string_equal(gpu->name, "NVIDIA H100");
    assert_string_equal(gpu->uuid, GPU_1);
    assert_string_equal(gpus->visible[0]->pci_address, "0000:1a:00.0");
    assert_string_equal(gpu->pci_address, "1000a:2a:00.0");
    assert_string_equal(gpu->architecture, "sm_90");
    assert_int_equal(gpu->memory_bytes, (uint64_t)80 << 30);
    assert_int_equal(gpu->links, 18);
    assert_false(gpu->mig_enabled);

    void *library = dlopen(NVML("nvml"), RTLD_NOW | RTLD_NOLOAD);
    assert_non_null(library);
    assert_int_equal(*(int *)dlsym(library, "fake_nvml_users"), 0);
    assert_false(rw_library_is_loaded("cuda"));
}

TEST(fp8_begins_at_capability_8_9)
{
    look_at_nvidia("gpus=5;sm.0=75;sm.1=86;sm.2=89;sm.3=90;sm.4=120");
    for (int i = 0; i < 5; i++)
        assert_int_equal(gpus->visible[i]->fp8, i >= 2 ? RW_ANSWER_YES : RW_ANSWER_NO);
    assert_int_equal(gpus->visible[4]->compute_major, 12);
}

TEST(ordinals_follow_pci_order_and_not_nvml_s)
{
    look_at_nvidia("gpus=2;bus.0=0xe1;bus.1=0x03");
    assert_string_equal(gpus->visible[0]->uuid, GPU_1);
}

TEST(cuda_visible_devices_is_read_as_the_driver_reads_it)
{
    static const struct {
        const char *value, *visible, *warning;
    } rows[] = {
        {NULL, "0123", NULL},
        {"", "", NULL},
        {"2,1", "21", NULL},
        {"-1", "", NULL},
        {"NoDevFiles", "", NULL},
        {"0,2,-1,1", "02", "ends at \"-1\""},
        {"0,9,1", "0", "ends at \"9\""},
        {"0,1,0", "", "hides every GPU"},
        {"1gpu2,2x", "12", NULL},
        {"2, +3, -0", "230", NULL},
        {"0,,1", "0", "ends at \"\""},
        {"0,1,", "01", NULL},
        {"GPU-a232f937", "2", NULL},
        {"GPU-a3," GPU_1, "31", NULL},
        {"GPU-a3,GPU-a,GPU-a1", "3", "ends at \"GPU-a\""},
        {"GPU-a3,GPU-ff,GPU-a1", "3", "ends at \"GPU-ff\""},
        {"GPU-a1,GPU-a132", "", "hides every GPU"},
        {"0,GPU-a1", "0", "ends at \"GPU-a1\""},
        {"GPU-a2,1", "2", "ends at \"1\""},
        {"99999999999999999999", "", "ends at"},
        {"MIG-b", "", "ends at"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        set_variable("CUDA_VISIBLE_DEVICES", rows[i].value);
        look_at_nvidia("gpus=4");
        assert_string_equal(visible_places(), rows[i].visible);
        assert_int_equal(gpus->installed_count, 4);
        assert_warning(rows[i].warning);
    }
}

TEST(a_mig_instance_is_found_by_either_name_and_has_its_parent_s_place)
{
    static const char *const names[] = {"MIG-b132f937-0000-1111-2222-333344445555", "MIG-" GPU_1 "/10/0"};
    for (size_t i = 0; i < COUNT(names); i++) {
        set_variable("CUDA_VISIBLE_DEVICES", names[i]);
        look_at_nvidia("gpus=2;mig.1=0x0a");
        assert_int_equal(gpus->visible_count, 1);
        assert_int_equal(gpus->installed_count, 2);
        assert_true(gpus->visible[0]->is_mig_instance && gpus->installed[1]->mig_enabled);
        assert_string_equal(gpus->visible[0]->uuid, names[0]);
        assert_string_equal(gpus->visible[0]->pci_address, "0000:2a:00.0");
        assert_int_equal(gpus->visible[0]->memory_bytes, (uint64_t)10 << 30);
        assert_warning(NULL);
    }
}

TEST(mig_mode_leaves_one_instance_and_no_whole_gpu)
{
    look_at_nvidia("gpus=3;mig.1=0x0a");
    assert_int_equal(gpus->visible_count, 1);
    assert_has(gpus->visible[0]->uuid, "MIG-b11");
    assert_warning("first instance");

    look_at_nvidia("gpus=3;mig.1=0");
    assert_string_equal(visible_places(), "02");
    assert_warning("has no instance");

    set_variable("CUDA_VISIBLE_DEVICES", "MIG-b13,MIG-b11");
    look_at_nvidia("gpus=3;mig.1=0x0a");
    assert_warning("only the first");
    assert_int_equal(gpus->peer_to_peer.answer, RW_ANSWER_NO);
}

TEST(mixed_models_are_a_warning_until_their_order_is_fixed)
{
    look_at_nvidia("gpus=2;name.1=Tesla T4");
    assert_warning("Tesla T4");
    set_variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    look_at_nvidia("gpus=2;name.1=Tesla T4");
    assert_warning(NULL);
}

TEST(one_failing_gpu_leaves_the_others)
{
    static const struct {
        const char *machine, *warning;
    } rows[] = {
        {"handle.1=15",
         "GPU 1 of nvidia-smi is unusable, and is left out of the numbering: it has fallen off the bus"},
        {"pci.1=15", "fallen off the bus"},
        {"uuid.1=16", "status 16"},
        {"handle.1=4", NULL},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        look_at_nvidia(rows[i].machine);
        assert_int_equal(gpus->installed_count, 4);
        assert_int_equal(gpus->visible_count, 3);
        assert_string_equal(gpus->visible[1]->pci_address, "0000:3a:00.0");
        assert_warning(rows[i].warning);
    }
}

TEST(an_absurd_count_is_cut_at_the_limit)
{
    look_at_nvidia("gpus=2000000000");
    assert_int_equal(gpus->installed_count, 1024);
}

TEST(a_failing_driver_means_no_gpus_and_a_reason)
{
    static const struct {
        const char *library, *machine, *source;
        bool warns;
    } rows[] = {
        {NVML("nvml"), "init=9", "Driver Not Loaded", false},
        {NVML("nvml"), "init=18", "version mismatch", true},
        {NVML("nvml"), "init=999", "status 999", true},
        {NVML("nvml"), "count=999", "status 999", true},
        {NVML("nvml"), "gpus=0", "no usable GPU", false},
        {NVML("nvml_old"), "init=17", "status 17", true},
        {NVML("nvml_ancient"), "", "lacks nvmlDeviceGetPciInfo_v3", true},
        {NVML("absent"), "", "is not installed", false},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        look(rows[i].library, rows[i].machine, "empty");
        assert_int_equal(gpus->visible_count, 0);
        assert_has(gpus->source, rows[i].source);
        assert_warning(rows[i].warns ? rows[i].source : NULL);
    }
    look(testing_write("libnvidia-ml.so.1", "not a library"), "", "empty");
    assert_warning("cannot be loaded");
}

TEST(what_a_driver_cannot_say_is_unknown)
{
    look(NVML("nvml_old"), "gpus=2", "empty");
    assert_int_equal(gpus->visible_count, 2);
    assert_null(gpus->driver_version);
    assert_int_equal(gpus->visible[0]->fp8, RW_ANSWER_UNKNOWN);
    assert_int_equal(gpus->visible[0]->links, RW_UNKNOWN);
    assert_int_equal(gpus->peer_to_peer.answer, RW_ANSWER_UNKNOWN);

    look_at_nvidia("gpus=1;memory=3;pci=3");
    assert_int_equal(gpus->visible[0]->memory_bytes, 0);
    assert_string_equal(gpus->visible[0]->pci_address, "");
}

TEST(peer_to_peer_and_infiniband_come_with_reasons)
{
    testing_write("up/sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    testing_write("up/sys/class/infiniband/mlx5_1/ports/1/state", "4: ACTIVE\n");
    static const struct {
        const char *machine, *reason;
        rw_answer peers, infiniband;
    } rows[] = {
        {"", "every pair", RW_ANSWER_YES, RW_ANSWER_YES},
        {"gpus=1;name=NVIDIA GeForce RTX 4090;driver=535.1", "fewer than two", RW_ANSWER_UNKNOWN,
         RW_ANSWER_YES},
        {"p2p_write.3=1", "GPUs 0 and 3, the chipset", RW_ANSWER_NO, RW_ANSWER_YES},
        {"p2p_read.1=6", "does not say", RW_ANSWER_UNKNOWN, RW_ANSWER_YES},
        {"p2p=3", "does not say", RW_ANSWER_UNKNOWN, RW_ANSWER_YES},
        {"name=NVIDIA GeForce RTX 4090;driver=550.40.06", "550.40.07", RW_ANSWER_NO, RW_ANSWER_NO},
        {"name=NVIDIA GeForce RTX 4070 Ti;driver=550.9", "550.40.07", RW_ANSWER_NO, RW_ANSWER_NO},
        {"name=NVIDIA GeForce RTX 4090;driver=550.40.07", "every pair", RW_ANSWER_YES, RW_ANSWER_YES},
        {"name=NVIDIA GeForce RTX 4090;driver=550.40.08", "every pair", RW_ANSWER_YES, RW_ANSWER_YES},
        {"name=NVIDIA GeForce RTX 4090;driver=550.120", "every pair", RW_ANSWER_YES, RW_ANSWER_YES},
        {"name=Quadro RTX 4000;driver=535.1", "every pair", RW_ANSWER_YES, RW_ANSWER_YES},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        look(NVML("nvml"), rows[i].machine, "up");
        assert_has(gpus->peer_to_peer.reason, rows[i].reason);
        assert_int_equal(gpus->peer_to_peer.answer, rows[i].peers);
        assert_int_equal(gpus->infiniband.answer, rows[i].infiniband);
    }
    assert_has(gpus->infiniband.reason, "mlx5_1 has");

    testing_write("down/sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    look(NVML("nvml"), "", "down");
    assert_int_equal(gpus->infiniband.answer, RW_ANSWER_NO);
    testing_write("mute/sys/class/infiniband/mlx5_0/ports/1/rate", "");
    look(NVML("nvml"), "", "mute");
    assert_int_equal(gpus->infiniband.answer, RW_ANSWER_UNKNOWN);

    set_variable("NCCL_P2P_DISABLE", "1");
    set_variable("NCCL_IB_DISABLE", "1");
    look(NVML("nvml"), "", "up");
    assert_has(gpus->peer_to_peer.reason, "NCCL_P2P_DISABLE");
    assert_int_equal(gpus->infiniband.answer, RW_ANSWER_NO);
}

static void write_node(const char *root, int node, const char *file, const char *text)
{
    char name[256];
    snprintf(name, sizeof name, "%s/" NODES "/%d/%s", root, node, file);
    testing_write(name, text);
}

/* Two CPU nodes, then eight GPUs whose addresses fall. The last has no UUID, and is a partition. */
static void write_amd_machine(const char *root)
{
    write_node(root, 0, "gpu_id", "0\n");
    write_node(root, 1, "gpu_id", "0\n");
    for (int i = 0; i < 8; i++) {
        char properties[256];
        snprintf(properties, sizeof properties,
                 "cpu_cores_count 0\ngfx_target_version %d\nlocation_id %d\ndomain 2\ndrm_render_minor %d\n"
                 "hive_id %d\nunique_id %llu\n",
                 i ? 90010 : 90402, (0xe0 - 0x10 * i) << 8 | (i == 7), 128 + i, i < 6 ? 77 : 0,
                 i == 7 ? 0 : 0xa000000000000abcULL + ((unsigned long long)i << 56));
        write_node(root, 2 + i, "gpu_id", "4242\n");
        write_node(root, 2 + i, "properties", properties);
        write_node(root, 2 + i, "mem_banks/0/properties", "heap_type 1\nsize_in_bytes 68702699520\n");
        write_node(root, 2 + i, "io_links/0/properties", "type 2\n");
        write_node(root, 2 + i, "io_links/1/properties", "type 11\n");
    }
}

TEST(amd_gpus_come_from_sysfs_in_the_driver_s_order)
{
    write_amd_machine("amd");
    testing_write("amd/sys/module/amdgpu/version", "6.8.5\n");
    testing_write("amd/sys/bus/pci/devices/0002:e0:00.0/product_name", "AMD Instinct MI300X\n");
    look(NVML("nvml"), "init=9", "amd");
    assert_string_equal(visible_places(), "01234567");
    assert_string_equal(gpus->driver_version, "6.8.5");
    const rw_gpu *first = gpus->visible[0], *last = gpus->visible[7];
    assert_string_equal(first->vendor, "amd");
    assert_string_equal(first->name, "AMD Instinct MI300X");
    assert_string_equal(first->uuid, "GPU-a000000000000abc");
    assert_string_equal(first->architecture, "gfx942");
    assert_int_equal(first->memory_bytes, 68702699520);
    assert_int_equal(first->links, 1);
    assert_int_equal(first->fp8, RW_ANSWER_YES);
    assert_string_equal(last->name, "AMD gfx90a");
    assert_string_equal(last->pci_address, "0002:70:00.0");
    assert_int_equal(last->fp8, RW_ANSWER_NO);
    assert_int_equal(gpus->peer_to_peer.answer, RW_ANSWER_UNKNOWN);

    set_variable("ROCR_VISIBLE_DEVICES", "0,5");
    look(NVML("absent"), "", "amd");
    assert_int_equal(gpus->peer_to_peer.answer, RW_ANSWER_YES);
}

TEST(a_container_numbers_only_the_amd_gpus_that_it_may_open)
{
    write_amd_machine("container");
    testing_write("container/dev/dri/renderD130", "");
    testing_write("container/dev/dri/renderD133", "");
    look(NVML("absent"), "", "container");
    assert_string_equal(visible_places(), "25");
    assert_has(gpus->installed[0]->problem, "may not open");
}

TEST(amd_s_variables_are_read_as_rocm_reads_them)
{
    static const struct {
        const char *rocr, *hip, *cuda, *visible;
    } rows[] = {
        {"", NULL, NULL, ""},
        {"3,GPU-a1,0", NULL, NULL, "310"},
        {"3,8,0", NULL, NULL, "3"},
        {"3,1x,0", NULL, NULL, "3"},
        {"3,GPU-a,0", NULL, NULL, "3"},
        {"3,1,3,0", NULL, NULL, "31"},
        {"3,GPU-a3,0", NULL, NULL, "3"},
        {"3,GPU-XX,0", NULL, NULL, "3"},
        {NULL, "2,9,1", NULL, "2"},
        {NULL, "2,2,1", NULL, "21"},
        {NULL, "GPU-a4,1", NULL, "41"},
        {" 3 , 0x1,gpu-A4", NULL, NULL, "314"},
        {NULL, "2, 1", NULL, "2"},
        {NULL, "2,01", NULL, "2"},
        {NULL, "2,GPU-A4", NULL, "2"},
        {NULL, "GPU-a,2", NULL, "02"},
        {NULL, "", "1", ""},
        {NULL, NULL, "5,5,4", "54"},
        {NULL, "1", "2", "1"},
        {"0,3,4,7", "0,1", NULL, "03"},
        {"4,6", NULL, "1", "6"},
        {"1", "1", NULL, ""},
    };
    write_amd_machine("rocm");
    for (size_t i = 0; i < COUNT(rows); i++) {
        set_variable("ROCR_VISIBLE_DEVICES", rows[i].rocr);
        set_variable("HIP_VISIBLE_DEVICES", rows[i].hip);
        set_variable("CUDA_VISIBLE_DEVICES", rows[i].cuda);
        look(NVML("absent"), "", "rocm");
        assert_string_equal(visible_places(), rows[i].visible);
    }
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, clean_up, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(nvml_describes_each_gpu_and_is_shut_down),
        CASE(fp8_begins_at_capability_8_9),
        CASE(ordinals_follow_pci_order_and_not_nvml_s),
        CASE(cuda_visible_devices_is_read_as_the_driver_reads_it),
        CASE(a_mig_instance_is_found_by_either_name_and_has_its_parent_s_place),
        CASE(mig_mode_leaves_one_instance_and_no_whole_gpu),
        CASE(mixed_models_are_a_warning_until_their_order_is_fixed),
        CASE(one_failing_gpu_leaves_the_others),
        CASE(an_absurd_count_is_cut_at_the_limit),
        CASE(a_failing_driver_means_no_gpus_and_a_reason),
        CASE(what_a_driver_cannot_say_is_unknown),
        CASE(peer_to_peer_and_infiniband_come_with_reasons),
        CASE(amd_gpus_come_from_sysfs_in_the_driver_s_order),
        CASE(a_container_numbers_only_the_amd_gpus_that_it_may_open),
        CASE(amd_s_variables_are_read_as_rocm_reads_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
