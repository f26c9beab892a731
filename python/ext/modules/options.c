#include "comm.h"
#include "integers.h"
#include "services.h"

#include <rankwise/data_options.h>

#include <string.h>

static int to_changeable(PyObject *capsule, void *out)
{
    const py_service *service = py_unwrap_service(PY_OPTIONS, capsule);
    if (!service)
        return 0;
    if (service->is_lent) {
        py_raise(rw_set_error(RW_ERR_STATE, "an open run's options cannot be changed in place; change a "
                                            "copy(), and give it to set_args()"));
        return 0;
    }
    *(rw_options **)out = service->handle;
    return 1;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *for_run)
{
    rw_options *options;
    rw_status status = for_run == Py_True ? rw_run_options_create(&options) : rw_options_create(&options);
    return py_own_service(PY_OPTIONS, status, options);
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_options *options, *made;
    if (!py_to_options(capsule, &options))
        return NULL;
    rw_status status = rw_options_copy(options, &made);
    return py_own_service(PY_OPTIONS, status, made);
}

static int to_row(PyObject *fields, void *out)
{
    rw_option *row = out;
    int type = 0;
    int read = PyArg_ParseTuple(fields, "sizzzIzzzzzzziz", &row->name, &type, &row->default_value, &row->help,
                                &row->group, &row->marks, &row->aliases, &row->negations, &row->choices,
                                &row->min, &row->max, &row->above, &row->below, &row->count, &row->metavar);
    row->type = (rw_option_type)type;
    return read;
}

static PyObject *declare_data(PyObject *Py_UNUSED(module), PyObject *object)
{
    rw_options *options;
    return to_changeable(object, &options) ? py_none_or_raise(rw_data_options_declare(options)) : NULL;
}

static PyObject *declare(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_options *options;
    PyObject *rows;
    if (!PyArg_ParseTuple(args, "O&O", to_changeable, &options, &rows))
        return NULL;
    int count;
    rw_option *table = py_to_array(rows, sizeof *table, to_row, &count);
    if (!table)
        return NULL;
    rw_status status = rw_options_declare(options, table, (size_t)count, sizeof *table);
    PyMem_Free(table);
    return py_none_or_raise(status);
}

static PyObject *row_at(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_options *options;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "O&n", py_to_options, &options, &index))
        return NULL;
    const rw_option *row = rw_options_at(options, (size_t)index);
    if (!row)
        Py_RETURN_NONE;
    return Py_BuildValue("sizzzIzzzzzzziz", row->name, (int)row->type, row->default_value, row->help,
                         row->group, row->marks, row->aliases, row->negations, row->choices, row->min,
                         row->max, row->above, row->below, row->count, row->metavar);
}

/* `value` is None, a str, or a tuple of items, which for a verbatim value need not be a list's. */
static PyObject *set(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_options *options;
    const char *name, *text;
    PyObject *value;
    int verbatim = false;
    if (!PyArg_ParseTuple(args, "O&sO|p", to_changeable, &options, &name, &value, &verbatim))
        return NULL;
    if (!PyTuple_Check(value))
        return PyArg_Parse(value, "z", &text) ? py_none_or_raise(rw_options_set(options, name, text)) : NULL;
    size_t count;
    const char **items = py_to_texts(value, &count);
    if (!items)
        return NULL;
    rw_status status =
        (verbatim ? rw_options_set_verbatim : rw_options_set_list)(options, name, items, count);
    PyMem_Free(items);
    return py_none_or_raise(status);
}

static PyObject *set_default(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_options *options;
    const char *name, *text;
    if (!PyArg_ParseTuple(args, "O&sz", to_changeable, &options, &name, &text))
        return NULL;
    return py_none_or_raise(rw_options_set_default(options, name, text));
}

static PyObject *read_value(const rw_options *options, const char *name, rw_option_type type)
{
    bool flag;
    int64_t integer;
    uint64_t seed;
    double real;
    const char *text, *const *texts;
    const int64_t *integers;
    size_t count;
    switch (type) {
    case RW_OPTION_FLAG:
        return rw_options_flag(options, name, &flag) ? NULL : PyBool_FromLong(flag);
    case RW_OPTION_INTEGER:
        return rw_options_integer(options, name, &integer) ? NULL : PyLong_FromLongLong(integer);
    case RW_OPTION_SEED:
        return rw_options_seed(options, name, &seed) ? NULL : PyLong_FromUnsignedLongLong(seed);
    case RW_OPTION_REAL:
        return rw_options_real(options, name, &real) ? NULL : PyFloat_FromDouble(real);
    case RW_OPTION_INTEGERS:
        return rw_options_integers(options, name, &integers, &count)
                   ? NULL
                   : py_from_array(integers, count, sizeof *integers, py_from_int64);
    case RW_OPTION_TEXTS:
        return rw_options_texts(options, name, &texts, &count)
                   ? NULL
                   : py_from_array(texts, count, sizeof *texts, py_from_string);
    default:
        return rw_options_text(options, name, &text) ? NULL : py_from_text(text);
    }
}

/* Reads the arguments (options, name), and gives the name's declaration or NULL. */
static const rw_option *find_row(PyObject *args, const rw_options **options, const char **name)
{
    const rw_option *row = NULL;
    if (!PyArg_ParseTuple(args, "O&s", py_to_options, options, name))
        return NULL;
    rw_status status = rw_options_find(*options, *name, &row);
    if (status != RW_OK)
        py_raise(status);
    return row;
}

static PyObject *get(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_options *options;
    const char *name;
    const rw_option *row = find_row(args, &options, &name);
    if (!row)
        return NULL;
    if (rw_options_source(options, name) == RW_SOURCE_UNSET)
        Py_RETURN_NONE;
    PyObject *value = read_value(options, name, row->type);
    return value ? value : py_raise(RW_ERR_INVALID);
}

/* Gives (source, origin). */
static PyObject *provenance(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_options *options;
    const char *name;
    if (!find_row(args, &options, &name))
        return NULL;
    return Py_BuildValue("iN", (int)rw_options_source(options, name),
                         py_from_text(rw_options_origin(options, name)));
}

static PyObject *near_miss(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_options *options;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", py_to_options, &options, &name))
        return NULL;
    return py_from_text(rw_options_near_miss(options, name));
}

/* Gives the arguments that were kept, or None if they ask for help. */
static PyObject *parse(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_options *options;
    PyObject *words;
    int keep_unknown, environment, count;
    if (!PyArg_ParseTuple(args, "O&Opp", to_changeable, &options, &words, &keep_unknown, &environment))
        return NULL;
    const char **arguments = py_to_array(words, sizeof *arguments, py_to_bytes, &count);
    if (!arguments)
        return NULL;
    unsigned mode = (keep_unknown ? RW_PARSE_KEEP_UNKNOWN : 0) | (environment ? 0 : RW_PARSE_NO_ENVIRONMENT);
    rw_status status = rw_options_parse(options, arguments, (size_t)count, mode);
    PyMem_Free(arguments);
    if (status != RW_OK || rw_options_wants_help(options))
        return py_none_or_raise(status);
    size_t kept;
    const char *const *unknown = rw_options_unknown(options, &kept);
    return py_from_array(unknown, kept, sizeof *unknown, py_from_string);
}

static PyObject *read_environment(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_options *options;
    return to_changeable(capsule, &options) ? py_none_or_raise(rw_options_read_environment(options)) : NULL;
}

static PyObject *read_file(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_options *options;
    const char *path;
    if (!PyArg_ParseTuple(args, "O&y", to_changeable, &options, &path))
        return NULL;
    return py_none_or_raise(rw_options_read_file(options, path));
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const rw_options *options;
    return py_to_options(capsule, &options) ? py_none_or_raise(rw_options_check(options)) : NULL;
}

static PyObject *render(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_options *options;
    const char *form, *heading = NULL;
    if (!PyArg_ParseTuple(args, "O&s|z", py_to_options, &options, &form, &heading))
        return NULL;
    char *text;
    rw_status status = strcmp(form, "help") == 0       ? rw_options_help(options, heading, &text)
                       : strcmp(form, "markdown") == 0 ? rw_options_markdown(options, &text)
                       : strcmp(form, "json") == 0     ? rw_options_to_json(options, &text)
                                                       : rw_options_describe(options, &text);
    return py_take_text(status, text);
}

static PyObject *compare(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_options *options;
    const char *stored, *where;
    PyObject *names;
    if (!PyArg_ParseTuple(args, "O&ssO", py_to_options, &options, &stored, &where, &names))
        return NULL;
    size_t count;
    const char **allowed = py_to_texts(names, &count);
    if (!allowed)
        return NULL;
    rw_status status = rw_options_compare(options, stored, where, allowed, count);
    PyMem_Free(allowed);
    return py_none_or_raise(status);
}

/* Takes a set that no other thread can reach, because it releases the GIL. */
static PyObject *agree(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_options *options;
    rw_comm *comm;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_options, &options, py_to_comm, &comm))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_options_agree(options, comm));
    return py_none_or_raise(status);
}

PyMethodDef py_options_methods[] = {
    {"create", create, METH_O, NULL},
    {"copy", copy, METH_O, NULL},
    {"declare_data", declare_data, METH_O, NULL},
    {"declare", declare, METH_VARARGS, NULL},
    {"row_at", row_at, METH_VARARGS, NULL},
    {"set", set, METH_VARARGS, NULL},
    {"set_default", set_default, METH_VARARGS, NULL},
    {"get", get, METH_VARARGS, NULL},
    {"provenance", provenance, METH_VARARGS, NULL},
    {"near_miss", near_miss, METH_VARARGS, NULL},
    {"parse", parse, METH_VARARGS, NULL},
    {"read_environment", read_environment, METH_O, NULL},
    {"read_file", read_file, METH_VARARGS, NULL},
    {"check", check, METH_O, NULL},
    {"render", render, METH_VARARGS, NULL},
    {"compare", compare, METH_VARARGS, NULL},
    {"agree", agree, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
