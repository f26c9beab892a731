#include "binding.h"

#include <rankwise/env.h>

/* A NULL-terminated array, for PyMem_Free(), that borrows from a tuple of bytes. */
static const char **borrow_strings(PyObject *tuple, size_t *count)
{
    *count = 0;
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size < 0)
        return NULL;
    const char **strings = PyMem_Calloc((size_t)size + 1, sizeof *strings);
    if (!strings)
        return (const char **)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < size; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "y", &strings[i])) {
            PyMem_Free(strings);
            return NULL;
        }
    }
    *count = (size_t)size;
    return strings;
}

static PyObject *parse_bool(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    bool truth;
    if (!PyArg_ParseTuple(args, "s", &text))
        return NULL;
    rw_status status = rw_bool_parse(text, &truth);
    return status == RW_OK ? PyBool_FromLong(truth) : py_raise(status);
}

static PyObject *get_flag(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    int fallback;
    bool truth;
    if (!PyArg_ParseTuple(args, "sp", &name, &fallback))
        return NULL;
    rw_status status = rw_env_flag(name, fallback, &truth);
    return status == RW_OK ? PyBool_FromLong(truth) : py_raise(status);
}

static PyObject *get_int(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    size_t count;
    const char **names = borrow_strings(tuple, &count);
    if (!names)
        return NULL;
    int64_t value;
    rw_status status = rw_env_int(names, count, RW_UNKNOWN, &value);
    PyMem_Free(names);
    return status == RW_OK ? PyLong_FromLongLong(value) : py_raise(status);
}

static PyObject *get_choice(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name, *value;
    PyObject *tuple;
    size_t count;
    const char **choices = PyArg_ParseTuple(args, "sO", &name, &tuple) ? borrow_strings(tuple, &count) : NULL;
    if (!choices)
        return NULL;
    rw_status status = rw_env_choice(name, NULL, choices, count, &value);
    PyMem_Free(choices);
    return status == RW_OK ? py_from_text(value) : py_raise(status);
}

static PyObject *format_line(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_variable variable;
    int style;
    char *line;
    if (!PyArg_ParseTuple(args, "yyi", &variable.name, &variable.value, &style))
        return NULL;
    rw_status status = rw_env_format_line(variable, (rw_env_style)style, &line);
    PyObject *result = status == RW_OK ? py_from_text(line) : py_raise(status);
    rw_free(line);
    return result;
}

static PyObject *library_is_loaded(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    return PyArg_ParseTuple(args, "s", &name) ? PyBool_FromLong(rw_library_is_loaded(name)) : NULL;
}

/* Takes `item`. On failure the list is released and becomes NULL. */
static void append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *expand_hostlist(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    char **hosts;
    size_t count;
    if (!PyArg_ParseTuple(args, "s", &text))
        return NULL;
    rw_status status = rw_hostlist_expand(text, &hosts, &count);
    PyObject *list = status == RW_OK ? PyList_New(0) : py_raise(status);
    for (size_t i = 0; list && i < count; i++)
        append(&list, py_from_text(hosts[i]));
    rw_free(hosts);
    return list;
}

static PyObject *describe_launch(const rw_launch *launch)
{
    rw_variable *variables;
    size_t count;
    rw_status status = rw_launch_variables(launch, &variables, &count);
    PyObject *pairs = status == RW_OK ? PyList_New(0) : py_raise(status);
    for (size_t i = 0; pairs && i < count; i++)
        append(&pairs, Py_BuildValue("sN", variables[i].name, py_from_text(variables[i].value)));
    rw_free(variables);

    PyObject *evidence = pairs ? PyList_New(0) : NULL;
    for (size_t i = 0; evidence && i < launch->evidence_count; i++) {
        const rw_evidence *item = &launch->evidence[i];
        append(&evidence, Py_BuildValue("sNNs", item->variable, py_from_text(item->value),
                                        PyBool_FromLong(item->believed), item->reason));
    }
    return Py_BuildValue("ss(iiiiiii)NiNNN", launch->launcher, launch->started_by, launch->rank,
                         launch->world_size, launch->local_rank, launch->local_world_size, launch->node_rank,
                         launch->node_count, launch->restart_count, py_from_text(launch->master_addr),
                         launch->master_port, py_from_text(launch->job_id), evidence, pairs);
}

static PyObject *discover(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    size_t count;
    const char **environment = tuple == Py_None ? NULL : borrow_strings(tuple, &count);
    if (tuple != Py_None && !environment)
        return NULL;
    rw_launch *launch;
    rw_status status = rw_launch_discover(environment, &launch);
    PyMem_Free(environment);
    PyObject *result = status == RW_OK ? describe_launch(launch) : py_raise(status);
    rw_launch_destroy(launch);
    return result;
}

PyMethodDef py_env_methods[] = {
    {"parse_bool", parse_bool, METH_VARARGS, NULL},
    {"get_flag", get_flag, METH_VARARGS, NULL},
    {"get_int", get_int, METH_O, NULL},
    {"get_choice", get_choice, METH_VARARGS, NULL},
    {"format_line", format_line, METH_VARARGS, NULL},
    {"library_is_loaded", library_is_loaded, METH_VARARGS, NULL},
    {"expand_hostlist", expand_hostlist, METH_VARARGS, NULL},
    {"discover", discover, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
