/* rankwise-gpu-check [--quick]: exits 0 if every visible GPU passes, 1 if one fails, and 77 without a GPU.
 * rankwise-gpu-check --nvml: lists what the library learns from NVML, as nvidia-smi would. */
#include "check.h"

#include <dlfcn.h>
#include <ftw.h>

#define NO_GPU 77

struct driver driver;
char check_case[256];

void check_failed(const char *file, int line, const char *what)
{
    printf("FAILED\n%s:%d: %s\ncase: %s\nlatest error: %s\n", file, line, what, check_case, rw_last_error());
    exit(1);
}

uint64_t next_random(uint64_t *seed)
{
    uint64_t x = *seed += 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}

unsigned char *random_bytes(uint64_t *seed, size_t bytes)
{
    uint64_t *words = malloc(bytes + 8);
    CHECK(words);
    for (size_t i = 0; i <= bytes / 8; i++)
        words[i] = next_random(seed);
    return (unsigned char *)words;
}

void *upload(const gpu *on, const void *host, size_t bytes)
{
    void *device = on->allocator.allocate(on->allocator.context, bytes ? bytes : 1, 16);
    CHECK(device);
    OK(rw_cuda_to_device(on->stream, host, device, bytes));
    return device;
}

void release(const gpu *on, void *device)
{
    on->allocator.release(on->allocator.context, device, 0);
}

const char *make_directory(void)
{
    static char path[4096];
    const char *parent = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/rankwise-gpu-XXXXXX", parent ? parent : "/tmp");
    CHECK(mkdtemp(path));
    return path;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

void remove_directory(const char *path)
{
    OK(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
}

static int list_gpus(void)
{
    rw_gpus *gpus;
    OK(rw_gpus_create(NULL, &gpus));
    for (int i = 0; i < gpus->installed_count; i++) {
        const rw_gpu *found = gpus->installed[i];
        printf("%s, %s, %s, %llu, %d.%d, %s\n", found->pci_address, found->uuid, found->name,
               (unsigned long long)(found->memory_bytes >> 20), found->compute_major, found->compute_minor,
               gpus->driver_version ? gpus->driver_version : "unknown");
    }
    rw_gpus_destroy(gpus);
    return 0;
}

static void find_driver(void)
{
    const char *path = getenv("RANKWISE_CUDA_DRIVER");
    void *library = dlopen(path && *path ? path : "libcuda.so.1", RTLD_NOW);
    CHECK(library);
#define FIND(symbol, ...) CHECK(*(void **)&driver.symbol = dlsym(library, #symbol));
    RWI_CU_FUNCTIONS(FIND)
    EXTRA_FUNCTIONS(FIND)
}

static void check_device(int device, bool quick)
{
    static const struct {
        const char *name;
        void (*run)(const gpu *on);
    } checks[] = {
        {"every draw, on random layouts", check_draws_on_random_layouts},
        {"every draw, large", check_large_draws},
        {"graph replays", check_graph_replays},
        {"digests", check_digests},
        {"checkpoints", check_checkpoints},
        {"a run, stopped and resumed", check_resumed_run},
        {"scratch buffers", check_scratch},
        {"timers", check_timers},
        {"host pointers", check_host_pointers},
    };
    rw_cuda_device about;
    OK(rw_cuda_describe(device, &about));
    printf("%s: sm_%d, driver for CUDA %d.%d\n", about.name, about.capability, about.driver_version / 1000,
           about.driver_version % 1000 / 10);

    gpu on = {{device, NULL}, {device, NULL}, .quick = quick};
    rwi_cu_context context;
    OK(rw_cuda_allocator(device, &on.allocator));
    OK(driver.cuDevicePrimaryCtxRetain(&context, device));
    OK(driver.cuCtxPushCurrent_v2(context));
    OK(driver.cuStreamCreate((rwi_cu_stream *)&on.stream.handle, EXTRA_NON_BLOCKING));
    OK(driver.cuStreamCreate((rwi_cu_stream *)&on.other_stream.handle, EXTRA_NON_BLOCKING));
    for (size_t i = 0; i < COUNT(checks); i++) {
        printf("  %-32s", checks[i].name);
        fflush(stdout);
        check_case[0] = '\0';
        checks[i].run(&on);
        puts("ok");
    }
    OK(driver.cuCtxPopCurrent_v2(&context));
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--nvml") == 0)
        return list_gpus();
    bool quick = argc == 2 && strcmp(argv[1], "--quick") == 0;
    if (argc > 1 && !quick) {
        fputs("usage: rankwise-gpu-check [--quick | --nvml]\n", stderr);
        return 2;
    }
    int count;
    if (rw_cuda_device_count(&count) != RW_OK) {
        printf("There is no GPU to check: %s\n", rw_last_error());
        return NO_GPU;
    }
    printf("Kernels in this build: %s\n", rw_cuda_kernels() ? rw_cuda_kernels() : "none");
    find_driver();
    for (int device = 0; device < (quick ? 1 : count); device++)
        check_device(device, quick);
    return 0;
}
