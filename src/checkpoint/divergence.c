#include "checkpoint/divergence.h"

#include "base/memory.h"
#include "checkpoint/parts.h"

#include <stdio.h>
#include <string.h>

/* What `rankwise status` may read of a step whose manifest has no counts, beyond a block a tensor. */
#define GLANCE_BYTES ((uint64_t)64 << 20)

/* A mask may cover more at one step than at another, so only its first -inf counts. */
static bool exceeds(rwi_nonfinite found, rwi_nonfinite expected)
{
    return found.nan > expected.nan || found.plus_inf > expected.plus_inf ||
           (found.minus_inf && !expected.minus_inf);
}

bool rwi_has_diverged(const rwi_listed_tensor *tensor)
{
    return exceeds(tensor->nonfinite, tensor->expected);
}

static uint64_t elements_of(const rwi_manifest *manifest, const rwi_listed_tensor *tensor)
{
    return (uint64_t)manifest->layouts[tensor->layout].elements;
}

/* No state is mostly placeholders. Scalars are left out, since an optimizer counts its steps in them. */
static bool is_mostly_nan(const rwi_manifest *manifest)
{
    double tensors = 0, nan_tensors = 0, elements = 0, nan_elements = 0;
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        const rwi_listed_tensor *tensor = &manifest->tensors[i];
        if (tensor->stored != i || !rwi_dtype_is_float(tensor->view.dtype) ||
            elements_of(manifest, tensor) < 2)
            continue;
        tensors++;
        nan_tensors += tensor->nonfinite.nan > 0;
        elements += (double)elements_of(manifest, tensor);
        nan_elements += (double)tensor->nonfinite.nan;
    }
    return 2 * nan_tensors > tensors && 2 * nan_elements > elements;
}

/* A tensor that had placeholders or was empty, and has changed its size, is seen for the first time. */
static const rwi_listed_tensor *earlier_self(const rwi_manifest *now, const rwi_listed_tensor *tensor,
                                             const rwi_manifest *before)
{
    size_t number;
    if (!before || !rwi_table_find(&before->names, tensor->view.name, strlen(tensor->view.name), &number))
        return NULL;
    const rwi_listed_tensor *earlier = &before->tensors[number];
    uint64_t elements = elements_of(before, earlier);
    bool was_finite = elements > 0 && !rwi_nonfinite_any(earlier->nonfinite);
    return elements == elements_of(now, tensor) || was_finite || rwi_has_diverged(earlier) ? earlier : NULL;
}

void rwi_expect_as_found(rwi_manifest *start)
{
    for (size_t i = 0; i < start->tensor_count; i++)
        start->tensors[i].expected = start->tensors[i].nonfinite;
}

void rwi_judge(rwi_manifest *now, const rwi_manifest *before)
{
    bool mostly_nan = is_mostly_nan(now);
    for (size_t i = 0; i < now->tensor_count; i++) {
        rwi_listed_tensor *tensor = &now->tensors[i];
        const rwi_listed_tensor *earlier = earlier_self(now, tensor, before);
        tensor->expected = earlier ? earlier->expected : tensor->nonfinite;
        /* A placeholder that has been filled excuses no later NaN. */
        tensor->expected.nan = RWI_MIN(tensor->expected.nan, tensor->nonfinite.nan);
        if (!earlier && mostly_nan)
            tensor->expected.nan = 0;
        tensor->last_finite_step = RWI_NO_STEP;
        if (before && rwi_has_diverged(tensor))
            tensor->last_finite_step =
                earlier && rwi_has_diverged(earlier) ? earlier->last_finite_step : before->info.step;
    }
}

/* The steps before the one that is being judged, and how much of a tensor may be read in each. */
typedef struct history {
    const char *run_dir;
    const uint64_t *steps;
    size_t count;
    uint64_t limit_bytes;
} history;

/* A step that is damaged, gone or of a newer format tells nothing, whereas any other failure may pass. */
static bool tells_nothing(rw_status status)
{
    return status == RW_ERR_FORMAT || status == RW_ERR_NOT_FOUND || status == RW_ERR_UNSUPPORTED;
}

/* What is found in only the start of a tensor stands for all of it, so that layouts can be compared. */
static rw_status count_saved(rw_checkpoint *checkpoint, size_t number, uint64_t limit_bytes)
{
    rwi_listed_tensor *tensor = &checkpoint->manifest.tensors[number];
    rwi_nonfinite *found = &tensor->nonfinite;
    RWI_TRY(rwi_checkpoint_count_nonfinite(checkpoint, number, limit_bytes, found));
    uint64_t all = elements_of(&checkpoint->manifest, tensor);
    if (all * rw_dtype_size(tensor->view.dtype) > limit_bytes)
        *found = (rwi_nonfinite){found->nan ? all : 0, found->plus_inf ? all : 0, found->minus_inf ? all : 0};
    return RW_OK;
}

static rw_status judge_by_oldest(rwi_manifest *now, rw_checkpoint *oldest, uint64_t limit_bytes)
{
    rwi_manifest *before = &oldest->manifest;
    for (size_t i = 0; !before->has_counts && i < now->tensor_count; i++) {
        const rwi_listed_tensor *earlier = earlier_self(now, &now->tensors[i], before);
        if (earlier && rwi_nonfinite_any(now->tensors[i].nonfinite))
            RWI_TRY(count_saved(oldest, (size_t)(earlier - before->tensors), limit_bytes));
    }
    if (!before->has_counts)
        rwi_judge(before, NULL);
    rwi_judge(now, before);
    return RW_OK;
}

/* Of the tensors that are known to be finite only in step `oldest`, moves those that are so in `later` on to
 * that one. `*pending` tells whether any is left. */
static rw_status try_later_step(rwi_manifest *now, uint64_t oldest, rw_checkpoint *later,
                                uint64_t limit_bytes, bool *pending)
{
    bool any_left = false;
    for (size_t i = 0; i < now->tensor_count; i++) {
        rwi_listed_tensor *tensor = &now->tensors[i];
        if (tensor->last_finite_step != oldest)
            continue;
        const rwi_listed_tensor *earlier = earlier_self(now, tensor, &later->manifest);
        rwi_nonfinite found = {0};
        if (earlier) {
            size_t number = (size_t)(earlier - later->manifest.tensors);
            /* The first block nearly always shows that a tensor has diverged. */
            RWI_TRY(rwi_checkpoint_count_nonfinite(later, number, 1, &found));
            if (!exceeds(found, tensor->expected))
                RWI_TRY(rwi_checkpoint_count_nonfinite(later, number, limit_bytes, &found));
        }
        if (exceeds(found, tensor->expected))
            any_left = true;
        else
            tensor->last_finite_step = later->manifest.info.step;
    }
    *pending = any_left;
    return RW_OK;
}

static rw_status judge_by_data(rwi_manifest *now, history past)
{
    bool any = false;
    for (size_t i = 0; i < now->tensor_count; i++)
        any |= rwi_nonfinite_any(now->tensors[i].nonfinite);
    rwi_judge(now, NULL);
    size_t first = 0;
    for (; any && first < past.count; first++) {
        rw_checkpoint *oldest;
        rw_status status = rwi_checkpoint_open_step(past.run_dir, past.steps[first], &oldest);
        if (status == RW_OK)
            status = judge_by_oldest(now, oldest, past.limit_bytes);
        rw_checkpoint_close(oldest);
        if (status == RW_OK)
            break;
        if (!tells_nothing(status))
            return status;
    }
    for (size_t left = past.count; any && left > first + 1; left--) {
        rw_checkpoint *later;
        rw_status status = rwi_checkpoint_open_step(past.run_dir, past.steps[left - 1], &later);
        if (status == RW_OK)
            status = try_later_step(now, past.steps[first], later, past.limit_bytes, &any);
        rw_checkpoint_close(later);
        if (status != RW_OK && !tells_nothing(status))
            return status;
    }
    return RW_OK;
}

rw_status rwi_judge_by_steps(rwi_manifest *now, const char *run_dir, const uint64_t *steps, size_t count)
{
    for (; count > 0; count--) {
        rw_checkpoint *newest;
        rw_status status = rwi_checkpoint_open_step(run_dir, steps[count - 1], &newest);
        if (tells_nothing(status))
            continue;
        RWI_TRY(status);
        bool has_counts = newest->manifest.has_counts;
        if (has_counts)
            rwi_judge(now, &newest->manifest);
        rw_checkpoint_close(newest);
        if (has_counts)
            return RW_OK;
        break;
    }
    return judge_by_data(now, (history){run_dir, steps, count, UINT64_MAX});
}

rwi_divergence rwi_divergence_of(const rwi_manifest *judged)
{
    rwi_divergence out = {.last_finite_step = RWI_NO_STEP};
    const rwi_listed_tensor *named = NULL;
    size_t count = 0;
    bool has_nan = false, never_finite = false;
    for (size_t i = 0; i < judged->tensor_count; i++) {
        const rwi_listed_tensor *tensor = &judged->tensors[i];
        if (!rwi_has_diverged(tensor))
            continue;
        count++;
        bool is_nan = tensor->nonfinite.nan > tensor->expected.nan;
        named = !named || (is_nan && !has_nan) ? tensor : named;
        has_nan |= is_nan;
        never_finite |= tensor->last_finite_step == RWI_NO_STEP;
        out.last_finite_step = RWI_MIN(out.last_finite_step, tensor->last_finite_step);
    }
    if (never_finite)
        out.last_finite_step = RWI_NO_STEP;
    char others[48] = "";
    if (count > 1)
        snprintf(others, sizeof others, " and %zu other tensor%s", count - 1, count > 2 ? "s" : "");
    if (named)
        snprintf(out.text, sizeof out.text, "%s in \"%.200s\"%s", has_nan ? "NaN" : "infinity",
                 named->view.name, others);
    return out;
}

static rw_status glance(rw_checkpoint *checkpoint, history past)
{
    rwi_manifest *now = &checkpoint->manifest;
    past.limit_bytes = rw_checkpoint_bytes(checkpoint) <= GLANCE_BYTES
                           ? UINT64_MAX
                           : RWI_MAX(GLANCE_BYTES / RWI_MAX(now->tensor_count, 1), 1);
    for (size_t i = 0; i < now->tensor_count; i++)
        RWI_TRY(count_saved(checkpoint, i, past.limit_bytes));
    return judge_by_data(now, past);
}

rw_status rwi_divergence_read(const char *run_dir, const uint64_t *steps, size_t count, rwi_divergence *out)
{
    *out = (rwi_divergence){.last_finite_step = RWI_NO_STEP};
    if (count == 0)
        return RW_OK;
    rw_checkpoint *newest;
    RWI_TRY(rwi_checkpoint_open_step(run_dir, steps[count - 1], &newest));
    rw_status status =
        newest->manifest.has_counts ? RW_OK : glance(newest, (history){run_dir, steps, count - 1, 0});
    if (status == RW_OK)
        *out = rwi_divergence_of(&newest->manifest);
    rw_checkpoint_close(newest);
    return status;
}
