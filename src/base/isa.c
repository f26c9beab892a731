#include "base/isa.h"

#include "base/error.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

#define UNCHOSEN (-1)

static const char *const names[RWI_ISA_COUNT] = {"portable", "avx2", "avx512", "neon"};
static atomic_int chosen = UNCHOSEN;

static bool cpu_runs(int isa)
{
#if defined(__x86_64__)
    /* Every CPU with AVX2 and FMA has F16C, which clang 14 cannot ask for by name. */
    bool avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    if (isa == RWI_ISA_AVX2)
        return avx2;
    if (isa == RWI_ISA_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    if (isa == RWI_ISA_NEON)
        return true;
#endif
    return isa == RWI_ISA_PORTABLE;
}

static int best_isa(void)
{
    int isa = RWI_ISA_COUNT - 1;
    while (!cpu_runs(isa))
        isa--;
    return isa;
}

static rw_status choose_named(const char *source, const char *name)
{
    for (int isa = 0; isa < RWI_ISA_COUNT; isa++) {
        if (strcasecmp(name, names[isa]) != 0)
            continue;
        if (!cpu_runs(isa))
            return rwi_fail(RW_ERR_UNSUPPORTED, "%s asks for %s, which this CPU lacks; its best is %s",
                            source, name, names[best_isa()]);
        atomic_store(&chosen, isa);
        return RW_OK;
    }
    return rwi_fail(RW_ERR_INVALID, "%s names the kernel \"%s\"; use portable, avx2, avx512 or neon", source,
                    name);
}

rw_status rw_kernel_select(const char *name)
{
    if (name)
        return choose_named("rw_kernel_select", name);
    const char *forced = getenv("RANKWISE_KERNEL");
    if (forced && *forced)
        return choose_named("RANKWISE_KERNEL", forced);
    atomic_store(&chosen, best_isa());
    return RW_OK;
}

rw_status rwi_isa_current(rwi_isa *out)
{
    if (atomic_load_explicit(&chosen, memory_order_relaxed) == UNCHOSEN)
        RWI_TRY(rw_kernel_select(NULL));
    *out = (rwi_isa)atomic_load_explicit(&chosen, memory_order_relaxed);
    return RW_OK;
}

rw_status rw_kernel_current(const char **name)
{
    RWI_REQUIRE(name);
    rwi_isa isa;
    RWI_TRY(rwi_isa_current(&isa));
    *name = names[isa];
    return RW_OK;
}
