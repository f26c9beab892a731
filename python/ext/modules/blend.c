#include "integers.h"
#include "key.h"
#include "run.h"

#include <rankwise/blend.h>

PY_HANDLE(blend)

/* A Source of the Python package, with its texts as bytes. */
static int to_source(PyObject *object, void *out)
{
    rw_source *source = out;
    int in_order, has_former;
    if (!PyArg_ParseTuple(object, "yO&O&yppO&", &source->name, py_to_position, &source->size, py_to_uint64,
                          &source->fingerprint, &source->origin, &in_order, &has_former, py_to_uint64,
                          &source->former))
        return 0;
    source->in_order = in_order;
    source->has_former = has_former;
    return 1;
}

static int to_stage(PyObject *object, void *out)
{
    return py_to_position(object, &((rw_blend_stage *)out)->start);
}

/* `weights` has a row of doubles for each of the `starts`. */
static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *listed, *starts, *result = NULL;
    Py_buffer weights;
    if (!PyArg_ParseTuple(args, "OOy*", &listed, &starts, &weights))
        return NULL;
    int count, stage_count;
    rw_source *sources = py_to_array(listed, sizeof *sources, to_source, &count);
    rw_blend_stage *stages = sources ? py_to_array(starts, sizeof *stages, to_stage, &stage_count) : NULL;
    if (stages && (size_t)weights.len != (size_t)count * (size_t)stage_count * sizeof(double)) {
        py_fail(RW_ERR_INVALID, "each stage needs a weight for each source");
    } else if (stages) {
        for (size_t i = 0; i < (size_t)stage_count; i++)
            stages[i].weights = (const double *)weights.buf + i * (size_t)count;
        rw_blend *blend;
        rw_status status = rw_blend_create(sources, (size_t)count, stages, (size_t)stage_count, &blend);
        result = py_own_blend(status, blend);
    }
    PyMem_Free(sources);
    PyMem_Free(stages);
    PyBuffer_Release(&weights);
    return result;
}

static PyObject *carry_on(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_blend *past, *wanted, *blend;
    uint64_t position;
    int allow_change;
    if (!PyArg_ParseTuple(args, "O&O&O&p", py_to_blend, &past, py_to_position, &position, py_to_blend,
                          &wanted, &allow_change))
        return NULL;
    rw_status status = rw_blend_continue(past, position, wanted, allow_change, &blend);
    return py_own_blend(status, blend);
}

static PyObject *look_up(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_blend *blend;
    rw_key key;
    Py_buffer positions, picks;
    if (!PyArg_ParseTuple(args, "O&O&y*w*", py_to_blend, &blend, py_to_key, &key, &positions, &picks))
        return NULL;
    size_t count = Py_MIN((size_t)positions.len / sizeof(uint64_t), (size_t)picks.len / sizeof(rw_pick));
    rw_status status;
    PY_WITHOUT_GIL(status, rw_blend_look_up(blend, key, positions.buf, picks.buf, count));
    PyBuffer_Release(&positions);
    PyBuffer_Release(&picks);
    return py_none_or_raise(status);
}

static PyObject *json_of(const rw_blend *blend)
{
    char *json;
    rw_status status = rw_blend_to_json(blend, &json);
    return py_take_text(status, json);
}

static PyObject *to_json(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_blend *blend;
    return py_to_blend(capsule, &blend) ? json_of(blend) : NULL;
}

static PyObject *parse(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *json;
    if (!PyArg_ParseTuple(args, "s", &json))
        return NULL;
    rw_blend *blend;
    rw_status status = rw_blend_parse(json, &blend);
    return py_own_blend(status, blend);
}

static PyObject *set_on_run(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    rw_blend *blend;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_idle_run, &self, py_to_blend, &blend))
        return NULL;
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, rw_run_set_blend(self->run, blend));
    return py_none_or_raise(status);
}

static PyObject *json_of_run(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    if (!py_to_idle_run(capsule, &self))
        return NULL;
    const rw_blend *blend = rw_run_blend(self->run);
    return blend ? json_of(blend) : Py_NewRef(Py_None);
}

PyMethodDef py_blend_methods[] = {
    {"create", create, METH_VARARGS, NULL},     {"carry_on", carry_on, METH_VARARGS, NULL},
    {"look_up", look_up, METH_VARARGS, NULL},   {"to_json", to_json, METH_O, NULL},
    {"parse", parse, METH_VARARGS, NULL},       {"set_on_run", set_on_run, METH_VARARGS, NULL},
    {"json_of_run", json_of_run, METH_O, NULL}, {NULL, NULL, 0, NULL},
};
