#include "base/background.h"

#include "base/clock.h"
#include "base/parallel.h"

#include <stdio.h>

static void *perform(void *argument)
{
    rwi_background *self = argument;
    int64_t start_ns = rwi_monotonic_ns();
    self->status = self->work(self->context);
    snprintf(self->failure, sizeof self->failure, "%s", rw_last_error());
    self->took_ns += rwi_monotonic_ns() - start_ns;
    atomic_store(&self->is_working, false);
    return NULL;
}

void rwi_background_start(rwi_background *self, rw_status (*work)(void *context), void *context)
{
    self->work = work;
    self->context = context;
    atomic_store(&self->is_working, true);
    self->has_thread = rwi_start_thread(&self->thread, perform, self);
    if (!self->has_thread)
        perform(self);
}

bool rwi_background_is_working(const rwi_background *self)
{
    return atomic_load(&self->is_working);
}

bool rwi_background_has_failed(const rwi_background *self)
{
    return !rwi_background_is_working(self) && self->status != RW_OK;
}

void rwi_background_join(rwi_background *self)
{
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
}

rw_status rwi_background_result(rwi_background *self)
{
    rwi_background_join(self);
    return self->status == RW_OK ? RW_OK : rwi_fail(self->status, "%s", self->failure);
}
