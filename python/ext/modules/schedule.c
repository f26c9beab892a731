#include "integers.h"

#include <rankwise/data.h>

/* The text that the options point to lives as long as `fields`. */
static int to_options(PyObject *fields, void *out)
{
    rw_batch_options *options = out;
    int decrease;
    *options = (rw_batch_options)RW_BATCH_OPTIONS_INIT;
    if (!PyArg_ParseTuple(fields, "O&O&O&O&O&zO&p", py_to_int64, &options->micro_batch_size, py_to_int64,
                          &options->global_batch_size, py_to_int64, &options->rampup_start, py_to_int64,
                          &options->rampup_increment, py_to_int64, &options->rampup_samples,
                          &options->step_schedule, py_to_int64, &options->seq_length, &decrease))
        return 0;
    options->decrease_if_needed = decrease;
    return 1;
}

static int to_schedule(PyObject *capsule, void *out)
{
    *(const rw_schedule **)out = py_unwrap_handle(capsule, "rw_schedule");
    return *(const rw_schedule **)out != NULL;
}

static void destroy_schedule(void *schedule)
{
    rw_schedule_destroy(schedule);
}

static PyObject *wrap_schedule(rw_status status, rw_schedule *schedule)
{
    return status == RW_OK ? py_wrap_handle(schedule, "rw_schedule", destroy_schedule) : py_raise(status);
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *fields)
{
    rw_batch_options options;
    if (!to_options(fields, &options))
        return NULL;
    rw_schedule *schedule;
    rw_status status = rw_schedule_create(&options, &schedule);
    return wrap_schedule(status, schedule);
}

static PyObject *parse(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    if (!PyArg_ParseTuple(args, "s", &text))
        return NULL;
    rw_schedule *schedule;
    rw_status status = rw_schedule_parse(text, &schedule);
    return wrap_schedule(status, schedule);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const rw_schedule *schedule;
    if (!to_schedule(capsule, &schedule))
        return NULL;
    return Py_BuildValue("sLL", rw_schedule_text(schedule), (long long)rw_schedule_micro_batch_size(schedule),
                         (long long)rw_schedule_max_batch_size(schedule));
}

static PyObject *batch(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_schedule *schedule;
    uint64_t consumed;
    int rank, size, round_robin;
    if (!PyArg_ParseTuple(args, "O&O&O&O&p", to_schedule, &schedule, py_to_position, &consumed, py_to_int,
                          &rank, py_to_int, &size, &round_robin))
        return NULL;
    rw_batch step;
    int64_t stride;
    rw_status status = rw_schedule_deal(schedule, consumed, rank, size, round_robin, &step, &stride);
    if (status != RW_OK)
        return py_raise(status);
    return Py_BuildValue("LLLLLLL", (long long)step.position, (long long)step.batch_size,
                         (long long)step.micro_batch_size, (long long)step.microbatch_count,
                         (long long)step.local_first, (long long)step.local_count, (long long)stride);
}

static PyObject *measure(PyObject *args,
                         rw_status (*call)(const rw_schedule *, uint64_t, uint64_t, uint64_t *))
{
    const rw_schedule *schedule;
    uint64_t consumed, limit, result;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_schedule, &schedule, py_to_position, &consumed, py_to_position,
                          &limit))
        return NULL;
    rw_status status = call(schedule, consumed, limit, &result);
    return status == RW_OK ? PyLong_FromUnsignedLongLong(result) : py_raise(status);
}

static PyObject *advance(PyObject *Py_UNUSED(module), PyObject *args)
{
    return measure(args, rw_schedule_advance);
}

static PyObject *count_steps(PyObject *Py_UNUSED(module), PyObject *args)
{
    return measure(args, rw_schedule_count_steps);
}

static PyObject *microbatch_range(PyObject *Py_UNUSED(module), PyObject *args)
{
    int64_t total, first, count;
    int rank, size;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_int64, &total, py_to_int, &rank, py_to_int, &size))
        return NULL;
    rw_status status = rw_microbatch_range(total, rank, size, &first, &count);
    return status == RW_OK ? Py_BuildValue("LL", (long long)first, (long long)count) : py_raise(status);
}

static void destroy_calculator(void *calculator)
{
    rw_batch_calculator_destroy(calculator);
}

static PyObject *calculator_create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_batch_options options;
    int dp_size;
    if (!PyArg_ParseTuple(args, "O&O&", to_options, &options, py_to_int, &dp_size))
        return NULL;
    rw_batch_calculator *calculator;
    rw_status status = rw_batch_calculator_create(&options, dp_size, &calculator);
    if (status != RW_OK)
        return py_raise(status);
    return py_wrap_handle(calculator, "rw_batch_calculator", destroy_calculator);
}

static PyObject *calculator_update(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    int64_t consumed;
    int check;
    if (!PyArg_ParseTuple(args, "OO&p", &capsule, py_to_int64, &consumed, &check))
        return NULL;
    rw_batch_calculator *calculator = py_unwrap_handle(capsule, "rw_batch_calculator");
    return calculator ? py_none_or_raise(rw_batch_calculator_update(calculator, consumed, check)) : NULL;
}

static PyObject *calculator_read(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const rw_batch_calculator *calculator = py_unwrap_handle(capsule, "rw_batch_calculator");
    if (!calculator)
        return NULL;
    return Py_BuildValue("LLL", (long long)rw_batch_calculator_microbatch_count(calculator),
                         (long long)rw_batch_calculator_global_batch_size(calculator),
                         (long long)rw_batch_calculator_running_batch_size(calculator));
}

PyMethodDef py_schedule_methods[] = {
    {"create", create, METH_O, NULL},
    {"parse", parse, METH_VARARGS, NULL},
    {"describe", describe, METH_O, NULL},
    {"batch", batch, METH_VARARGS, NULL},
    {"advance", advance, METH_VARARGS, NULL},
    {"count_steps", count_steps, METH_VARARGS, NULL},
    {"microbatch_range", microbatch_range, METH_VARARGS, NULL},
    {"calculator_create", calculator_create, METH_VARARGS, NULL},
    {"calculator_update", calculator_update, METH_VARARGS, NULL},
    {"calculator_read", calculator_read, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
