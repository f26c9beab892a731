#include "integers.h"
#include "services.h"

#include <rankwise/env.h>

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
    int count;
    const char **names = py_to_array(tuple, sizeof *names, py_to_bytes, &count);
    if (!names)
        return NULL;
    int64_t value;
    rw_status status = rw_env_int(names, (size_t)count, RW_UNKNOWN, &value);
    PyMem_Free(names);
    return status == RW_OK ? PyLong_FromLongLong(value) : py_raise(status);
}

static PyObject *get_choice(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name, *value;
    PyObject *tuple;
    int count;
    if (!PyArg_ParseTuple(args, "sO", &name, &tuple))
        return NULL;
    const char **choices = py_to_array(tuple, sizeof *choices, py_to_bytes, &count);
    if (!choices)
        return NULL;
    rw_status status = rw_env_choice(name, NULL, choices, (size_t)count, &value);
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
    return py_take_text(status, line);
}

static PyObject *library_is_loaded(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    return PyArg_ParseTuple(args, "s", &name) ? PyBool_FromLong(rw_library_is_loaded(name)) : NULL;
}

static PyObject *expand_hostlist(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    char **hosts;
    size_t count;
    if (!PyArg_ParseTuple(args, "s", &text))
        return NULL;
    rw_status status = rw_hostlist_expand(text, &hosts, &count);
    PyObject *names =
        status == RW_OK ? py_from_array(hosts, count, sizeof *hosts, py_from_string) : py_raise(status);
    rw_free(hosts);
    return names;
}

static PyObject *from_variable(const void *item)
{
    const rw_variable *variable = item;
    return Py_BuildValue("sN", variable->name, py_from_text(variable->value));
}

static PyObject *from_evidence(const void *item)
{
    const rw_evidence *found = item;
    return Py_BuildValue("sNNs", found->variable, py_from_text(found->value),
                         PyBool_FromLong(found->believed), found->reason);
}

static PyObject *describe_launch(const rw_launch *launch)
{
    rw_variable *variables;
    size_t count;
    rw_status status = rw_launch_variables(launch, &variables, &count);
    if (status != RW_OK)
        return py_raise(status);
    PyObject *pairs = py_from_array(variables, count, sizeof *variables, from_variable);
    rw_free(variables);
    PyObject *evidence =
        py_from_array(launch->evidence, launch->evidence_count, sizeof(rw_evidence), from_evidence);
    return Py_BuildValue("ss(iiiiiii)NiNNN", launch->launcher, launch->started_by, launch->rank,
                         launch->world_size, launch->local_rank, launch->local_world_size, launch->node_rank,
                         launch->node_count, launch->restart_count, py_from_text(launch->master_addr),
                         launch->master_port, py_from_text(launch->job_id), evidence, pairs);
}

static PyObject *discover(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    int count;
    const char **environment =
        tuple == Py_None ? NULL : py_to_array(tuple, sizeof(char *), py_to_bytes, &count);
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
