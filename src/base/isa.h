/* Which instruction set the kernels of every module use. */
#ifndef RWI_BASE_ISA_H
#define RWI_BASE_ISA_H

#include <rankwise/base.h>

/* AVX2 includes FMA, F16C and BMI2. AVX512 is F, BW, DQ and VL, and includes AVX2. */
typedef enum rwi_isa {
    RWI_ISA_PORTABLE,
    RWI_ISA_AVX2,
    RWI_ISA_AVX512,
    RWI_ISA_NEON,
    RWI_ISA_COUNT,
} rwi_isa;

/* Cheap enough for every call. Fails only while RANKWISE_KERNEL is bad. */
RW_NODISCARD rw_status rwi_isa_current(rwi_isa *out);

#endif
