#include "key.h"
#include "services.h"
#include "stream_layout.h"

typedef struct stream_set {
    rw_streams *streams;
    PyObject *seed, *get_state, *set_state;
    PyObject *result; /* Of the latest callback, since the library borrows that of get_state(). */
    bool busy;        /* A callback is running, so the set may not be touched. */
} stream_set;

/* Calls `function` with `arguments`, a new tuple or NULL. */
static rw_status call_back(stream_set *set, PyObject *function, PyObject *arguments)
{
    if (!arguments)
        return RW_ERR_NOMEM;
    py_callback callback = py_enter();
    set->busy = true;
    Py_CLEAR(set->result);
    set->result = PyObject_CallObject(function, arguments);
    set->busy = false;
    Py_DECREF(arguments);
    return py_leave(callback, NULL);
}

static rw_status seed_generator(void *context, rw_key key)
{
    stream_set *set = context;
    return call_back(set, set->seed, Py_BuildValue("(N)", py_from_key(key)));
}

static rw_status get_generator_state(void *context, const void **state, size_t *bytes)
{
    stream_set *set = context;
    rw_status status = call_back(set, set->get_state, PyTuple_New(0));
    if (status == RW_OK && !PyArg_Parse(set->result, "y#", state, bytes))
        return rw_set_error(RW_ERR_INVALID, "the generator's state is not bytes");
    return status;
}

static rw_status set_generator_state(void *context, const void *state, size_t bytes)
{
    stream_set *set = context;
    return call_back(set, set->set_state, Py_BuildValue("(y#)", state, (Py_ssize_t)bytes));
}

static void destroy_set(void *handle)
{
    stream_set *set = handle;
    rw_streams_destroy(set->streams);
    Py_XDECREF(set->seed);
    Py_XDECREF(set->get_state);
    Py_XDECREF(set->set_state);
    Py_XDECREF(set->result);
    PyMem_Free(set);
}

static int to_set(PyObject *capsule, void *out)
{
    stream_set *set = py_unwrap_handle(capsule, "rw_streams");
    *(stream_set **)out = set;
    if (set && set->busy)
        py_fail(RW_ERR_STATE, "the streams are in a callback; use them from one thread, outside it");
    return set && !set->busy;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *seed = NULL, *get_state = NULL, *set_state = NULL;
    if (!PyArg_ParseTuple(args, "|(OOO)", &seed, &get_state, &set_state))
        return NULL;
    stream_set *set = PyMem_Malloc(sizeof *set);
    if (!set)
        return PyErr_NoMemory();
    *set = (stream_set){
        .seed = Py_XNewRef(seed), .get_state = Py_XNewRef(get_state), .set_state = Py_XNewRef(set_state)};
    rw_generator generator = {set, seed_generator, get_generator_state, set_generator_state};
    rw_status status = rw_streams_create(seed ? &generator : NULL, &set->streams);
    if (status == RW_OK)
        return py_wrap_handle(set, "rw_streams", destroy_set);
    destroy_set(set);
    return py_raise(status);
}

static PyObject *enable(PyObject *Py_UNUSED(module), PyObject *args)
{
    stream_set *set;
    int on;
    if (!PyArg_ParseTuple(args, "O&p", to_set, &set, &on))
        return NULL;
    rw_streams_enable(set->streams, on);
    Py_RETURN_NONE;
}

static PyObject *enabled(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    stream_set *set;
    return to_set(capsule, &set) ? PyBool_FromLong(rw_streams_enabled(set->streams)) : NULL;
}

static PyObject *reseed(PyObject *Py_UNUSED(module), PyObject *args)
{
    stream_set *set;
    rw_key key;
    const char *label;
    if (!PyArg_ParseTuple(args, "O&O&s", to_set, &set, py_to_key, &key, &label))
        return NULL;
    return py_none_or_raise(
        rw_streams_seed(set->streams, key.words[0] | (uint64_t)key.words[1] << 32, label));
}

static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)
{
    stream_set *set;
    py_location at;
    if (!PyArg_ParseTuple(args, "O&O&", to_set, &set, py_to_location, &at))
        return NULL;
    const char *text;
    rw_status status = rw_streams_name(set->streams, at.mesh, at.rank, &at.layout, &text);
    py_release_location(&at);
    return status == RW_OK ? py_from_text(text) : py_raise(status);
}

static PyObject *add(PyObject *Py_UNUSED(module), PyObject *args)
{
    stream_set *set;
    const char *text;
    rw_key key;
    if (!PyArg_ParseTuple(args, "O&sO&", to_set, &set, &text, py_to_key, &key))
        return NULL;
    return py_none_or_raise(rw_streams_add(set->streams, text, key));
}

static PyObject *name_at(PyObject *Py_UNUSED(module), PyObject *args)
{
    stream_set *set;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "O&n", to_set, &set, &index))
        return NULL;
    return py_from_text(rw_streams_name_at(set->streams, (size_t)index));
}

static PyObject *key_of(PyObject *Py_UNUSED(module), PyObject *args)
{
    stream_set *set;
    const char *text;
    int next;
    if (!PyArg_ParseTuple(args, "O&zp", to_set, &set, &text, &next))
        return NULL;
    rw_key key;
    rw_status status =
        next ? rw_streams_next_key(set->streams, text, &key) : rw_streams_key(set->streams, text, &key);
    return status == RW_OK ? py_from_key(key) : py_raise(status);
}

static PyObject *enter(PyObject *Py_UNUSED(module), PyObject *args)
{
    stream_set *set;
    const char *text;
    if (!PyArg_ParseTuple(args, "O&s", to_set, &set, &text))
        return NULL;
    return py_none_or_raise(rw_streams_enter(set->streams, text));
}

static PyObject *leave(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    stream_set *set;
    return to_set(capsule, &set) ? py_none_or_raise(rw_streams_leave(set->streams)) : NULL;
}

static PyObject *current(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    stream_set *set;
    return to_set(capsule, &set) ? py_from_text(rw_streams_current(set->streams)) : NULL;
}

typedef struct registration {
    stream_set *set;
    PyObject *callback;
} registration;

static rw_status register_one(void *context, const char *text, rw_key key)
{
    registration *call = context;
    return call_back(call->set, call->callback, Py_BuildValue("sN", text, py_from_key(key)));
}

static PyObject *register_all(PyObject *Py_UNUSED(module), PyObject *args)
{
    registration call;
    if (!PyArg_ParseTuple(args, "O&O", to_set, &call.set, &call.callback))
        return NULL;
    return py_none_or_raise(rw_streams_register(call.set->streams, register_one, &call));
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    stream_set *set;
    if (!to_set(capsule, &set))
        return NULL;
    char *json;
    rw_status status = rw_streams_save(set->streams, &json);
    return py_take_text(status, json);
}

static PyObject *restore(PyObject *Py_UNUSED(module), PyObject *args)
{
    stream_set *set;
    const char *json;
    if (!PyArg_ParseTuple(args, "O&s", to_set, &set, &json))
        return NULL;
    return py_none_or_raise(rw_streams_restore(set->streams, json));
}

PyMethodDef py_streams_methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"enable", enable, METH_VARARGS, NULL},
    {"enabled", enabled, METH_O, NULL},
    {"seed", reseed, METH_VARARGS, NULL},
    {"name", name, METH_VARARGS, NULL},
    {"add", add, METH_VARARGS, NULL},
    {"name_at", name_at, METH_VARARGS, NULL},
    {"key", key_of, METH_VARARGS, NULL},
    {"enter", enter, METH_VARARGS, NULL},
    {"leave", leave, METH_O, NULL},
    {"current", current, METH_O, NULL},
    {"register", register_all, METH_VARARGS, NULL},
    {"save", save, METH_O, NULL},
    {"restore", restore, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
