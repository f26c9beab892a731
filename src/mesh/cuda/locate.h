/* A thread's place in a box, for kernels. Include cuda/device.h first. */
#ifndef RWI_MESH_CUDA_LOCATE_H
#define RWI_MESH_CUDA_LOCATE_H

#include "mesh/cuda/box.h"

typedef struct rwi_box_place {
    int64_t at[RWI_TRACKS]; /* Of the row's first element. */
    uint64_t lane;
} rwi_box_place;

RWI_DEVICE uint64_t rwi_divide(uint64_t number, rwi_divisor by)
{
    return (__umul64hi(number, by.multiplier) + number) >> by.shift;
}

RWI_DEVICE rwi_box_place rwi_box_locate(const rwi_box *box, uint64_t thread)
{
    uint64_t row = rwi_divide(thread, box->lanes);
    rwi_box_place place;
    place.lane = thread - row * box->lanes.value;
    RWI_UNROLLED
    for (int track = 0; track < RWI_TRACKS; track++)
        place.at[track] = box->origin[track];
    RWI_KEEP_LOOP
    for (int axis = 0; axis < box->axis_count; axis++) {
        uint64_t outer = rwi_divide(row, box->axes[axis].size);
        int64_t position = (int64_t)(row - outer * box->axes[axis].size.value);
        RWI_UNROLLED
        for (int track = 0; track < RWI_TRACKS; track++)
            place.at[track] += position * box->axes[axis].steps[track];
        row = outer;
    }
    return place;
}

#endif
