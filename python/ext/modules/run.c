/* Opening and closing a run, and its steps. */
#include "run.h"

#include "comm.h"
#include "integers.h"
#include "key.h"

int py_to_open_run(PyObject *capsule, void *out)
{
    py_run *self = *(py_run **)out = py_unwrap_handle(capsule, "rw_run");
    if (self && !self->run)
        py_fail(RW_ERR_STATE, "the run is closed; open another");
    return self && self->run;
}

int py_to_idle_run(PyObject *capsule, void *out)
{
    if (!py_to_open_run(capsule, out))
        return 0;
    bool busy = (*(py_run **)out)->busy;
    if (busy)
        py_fail(RW_ERR_STATE, "the run is in another call; use it from one thread at a time");
    return !busy;
}

static bool release(py_run *self)
{
    if (self->services && py_recall_services(self->services) < 0)
        return false;
    rw_run *run = self->run;
    self->run = NULL;
    py_callback outer = py_enter();
    PyThreadState *thread = PyEval_SaveThread();
    rw_run_close(run);
    PyEval_RestoreThread(thread);
    PyErr_Clear(); /* The library has logged any failure of a hook. */
    py_leave(outer, NULL);
    Py_CLEAR(self->services);
    Py_CLEAR(self->state);
    Py_CLEAR(self->hooks);
    Py_CLEAR(self->comm);
    return true;
}

static void destroy_run(void *self)
{
    if (release(self))
        PyMem_Free(self);
    else
        PyErr_WriteUnraisable(NULL);
}

static PyObject *open_run(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_options *given;
    PyObject *comm, *hooks;
    rw_run_setup setup = RW_RUN_SETUP_INIT;
    if (!PyArg_ParseTuple(args, "O&OO", py_to_options, &given, &comm, &hooks) ||
        !py_to_comm(comm, &setup.comm))
        return NULL;
    py_run *self = PyMem_Calloc(1, sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    setup.skip_tokenizer = true; /* Python makes its own, which can outlive the run. */
    self->comm = Py_NewRef(comm);
    self->hooks = Py_NewRef(hooks);
    rw_auto_resume auto_resume = py_auto_resume(hooks);
    setup.auto_resume = hooks == Py_None ? NULL : &auto_resume;
    rw_options *options;
    rw_status status = rw_options_copy(given, &options);
    if (status == RW_OK)
        PY_WITHOUT_GIL(status, rw_run_open(options, &setup, &self->run));
    rw_options_destroy(options);
    self->services = status == RW_OK ? py_lend_services(self->run) : py_raise(status);
    if (self->services)
        return Py_BuildValue("ON", self->services, py_wrap_handle(self, "rw_run", destroy_run));
    destroy_run(self);
    return NULL;
}

static PyObject *close_run(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    return py_to_idle_run(capsule, &self) && release(self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_options(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const rw_options *options;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_idle_run, &self, py_to_options, &options))
        return NULL;
    rw_status status = rw_run_set_options(self->run, options);
    py_relend_options(self->services, self->run);
    return py_none_or_raise(status);
}

static PyObject *schedule(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    return py_to_open_run(capsule, &self) ? py_from_text(rw_schedule_text(rw_run_schedule(self->run))) : NULL;
}

static PyObject *thread_advice(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    return py_to_idle_run(capsule, &self) ? py_from_text(rw_run_thread_advice(self->run)) : NULL;
}

static PyObject *progress(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    if (!py_to_open_run(capsule, &self))
        return NULL;
    const rw_progress *now = rw_run_progress(self->run);
    PyObject *total =
        now->total_steps == UINT64_MAX ? Py_NewRef(Py_None) : PyLong_FromUnsignedLongLong(now->total_steps);
    return Py_BuildValue("KKNNNNz", (unsigned long long)now->step, (unsigned long long)now->samples, total,
                         PyBool_FromLong(now->resumed), PyBool_FromLong(now->finished),
                         PyBool_FromLong(now->saved), now->stop_text);
}

static PyObject *from_step(const rw_step *step)
{
    if (!step)
        Py_RETURN_NONE;
    const rw_batch *batch = &step->batch;
    return Py_BuildValue(
        "K(KLLLLLL)NNN", (unsigned long long)step->index, (unsigned long long)batch->position,
        (long long)batch->batch_size, (long long)batch->micro_batch_size, (long long)batch->microbatch_count,
        (long long)batch->local_first, (long long)batch->local_count, (long long)step->local_stride,
        py_from_key(step->key), PyBool_FromLong(step->logs), PyBool_FromLong(step->traced));
}

static PyObject *current_step(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    return py_to_open_run(capsule, &self) ? from_step(rw_run_current_step(self->run)) : NULL;
}

static PyObject *begin_step(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    if (!py_to_idle_run(capsule, &self))
        return NULL;
    const rw_step *step;
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, rw_run_begin_step(self->run, &step));
    return status == RW_OK ? from_step(step) : py_raise(status);
}

static PyObject *perform(PyObject *capsule, rw_status (*function)(rw_run *))
{
    py_run *self;
    if (!py_to_idle_run(capsule, &self))
        return NULL;
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, function(self->run));
    return py_none_or_raise(status);
}

static PyObject *end_step(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_end_step);
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_save);
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_finish);
}

static PyObject *advance_save(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_advance_save);
}

static PyObject *wait_for_save(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_wait_for_save);
}

static PyObject *stop_if_urgent(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_stop_if_urgent);
}

static PyObject *stop_is_urgent(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    return py_to_idle_run(capsule, &self) ? PyBool_FromLong(rw_run_stop_is_urgent(self->run)) : NULL;
}

static PyObject *deal_round_robin(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_deal_round_robin);
}

static PyObject *request_resume(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_request_resume);
}

static PyObject *seek(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    uint64_t samples;
    int check;
    if (!PyArg_ParseTuple(args, "O&O&p", py_to_idle_run, &self, py_to_position, &samples, &check))
        return NULL;
    return py_none_or_raise(rw_run_seek(self->run, samples, check));
}

/* For the calls that cannot fail, and keep the GIL. */
static PyObject *tell(PyObject *capsule, void (*function)(rw_run *))
{
    py_run *self;
    if (!py_to_open_run(capsule, &self))
        return NULL;
    function(self->run);
    Py_RETURN_NONE;
}

static PyObject *request_stop(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return tell(capsule, rw_run_request_stop);
}

static PyObject *cancel_step(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return tell(capsule, rw_run_cancel_step);
}

static PyObject *keep_alive(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return tell(capsule, rw_run_keep_alive);
}

static PyObject *leave_loop(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return tell(capsule, rw_run_leave_loop);
}

static PyObject *note_interrupt(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return tell(capsule, rw_run_note_interrupt);
}

static PyObject *override_interrupt_handler(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    int overrides;
    if (!PyArg_ParseTuple(args, "O&p", py_to_idle_run, &self, &overrides))
        return NULL;
    rw_run_override_interrupt_handler(self->run, overrides);
    Py_RETURN_NONE;
}

static PyObject *interrupted(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    return py_to_open_run(capsule, &self) ? PyBool_FromLong(rw_run_progress(self->run)->interrupted) : NULL;
}

static PyObject *flush(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return perform(capsule, rw_run_flush);
}

static PyObject *note_failure(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const char *reason;
    if (!PyArg_ParseTuple(args, "O&s", py_to_idle_run, &self, &reason))
        return NULL;
    rw_run_note_failure(self->run, reason);
    Py_RETURN_NONE;
}

static PyObject *log_scalar(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const char *tag;
    double value;
    if (!PyArg_ParseTuple(args, "O&sd", py_to_idle_run, &self, &tag, &value))
        return NULL;
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, rw_run_log_scalar(self->run, tag, value));
    return py_none_or_raise(status);
}

static PyObject *report_timers(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    if (!py_to_idle_run(capsule, &self))
        return NULL;
    char *text;
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, rw_run_report_timers(self->run, &text));
    return py_take_text(status, text);
}

PyMethodDef py_run_methods[] = {
    {"open", open_run, METH_VARARGS, NULL},
    {"close", close_run, METH_O, NULL},
    {"set_options", set_options, METH_VARARGS, NULL},
    {"schedule", schedule, METH_O, NULL},
    {"thread_advice", thread_advice, METH_O, NULL},
    {"progress", progress, METH_O, NULL},
    {"current_step", current_step, METH_O, NULL},
    {"begin_step", begin_step, METH_O, NULL},
    {"end_step", end_step, METH_O, NULL},
    {"seek", seek, METH_VARARGS, NULL},
    {"deal_round_robin", deal_round_robin, METH_O, NULL},
    {"request_stop", request_stop, METH_O, NULL},
    {"finish", finish, METH_O, NULL},
    {"stop_is_urgent", stop_is_urgent, METH_O, NULL},
    {"advance_save", advance_save, METH_O, NULL},
    {"wait_for_save", wait_for_save, METH_O, NULL},
    {"stop_if_urgent", stop_if_urgent, METH_O, NULL},
    {"save", save, METH_O, NULL},
    {"request_resume", request_resume, METH_O, NULL},
    {"cancel_step", cancel_step, METH_O, NULL},
    {"keep_alive", keep_alive, METH_O, NULL},
    {"leave_loop", leave_loop, METH_O, NULL},
    {"note_interrupt", note_interrupt, METH_O, NULL},
    {"override_interrupt_handler", override_interrupt_handler, METH_VARARGS, NULL},
    {"interrupted", interrupted, METH_O, NULL},
    {"flush", flush, METH_O, NULL},
    {"note_failure", note_failure, METH_VARARGS, NULL},
    {"log_scalar", log_scalar, METH_VARARGS, NULL},
    {"report_timers", report_timers, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
