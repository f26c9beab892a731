#include "key.h"
#include "stream_layout.h"

#include <string.h>

static PyObject *raw_name, *key_class;

int py_to_key(PyObject *object, void *out)
{
    PyObject *raw = PyBytes_CheckExact(object) ? Py_NewRef(object) : py_attribute(object, "_raw", &raw_name);
    bool is_key = raw && PyBytes_Check(raw) && PyBytes_Size(raw) == sizeof(rw_key);
    if (is_key)
        memcpy(out, PyBytes_AsString(raw), sizeof(rw_key));
    else
        PyErr_Format(PyExc_TypeError, "%R is not a key; make one with rankwise.Key(seed)", object);
    Py_XDECREF(raw);
    return is_key;
}

static PyObject *bytes_of(rw_key key)
{
    return PyBytes_FromStringAndSize((const char *)&key, sizeof key);
}

PyObject *py_from_key(rw_key key)
{
    PyObject *raw = bytes_of(key), *made = raw ? PyType_GenericAlloc((PyTypeObject *)key_class, 0) : NULL;
    if (made && PyObject_SetAttr(made, raw_name, raw) < 0)
        Py_CLEAR(made);
    Py_XDECREF(raw);
    return made;
}

/* rankwise.key calls it as it loads, which is before anything can give a key. */
static PyObject *set_class(PyObject *Py_UNUSED(module), PyObject *type)
{
    key_class = Py_NewRef(type);
    raw_name = PyUnicode_InternFromString("_raw");
    return raw_name ? Py_NewRef(Py_None) : NULL;
}

/* A uint64_t, with the library's own exception for one out of range. */
static int to_number(PyObject *object, const char *role, uint64_t *out)
{
    if (py_to_uint64(object, out))
        return 1;
    if (!PyErr_ExceptionMatches(PyExc_ValueError))
        return 0;
    PyErr_Clear();
    py_fail(RW_ERR_INVALID, "%s is %S; give a whole number from 0 to 2**64 - 1", role, object);
    return 0;
}

static PyObject *from_seed(PyObject *Py_UNUSED(module), PyObject *object)
{
    uint64_t seed;
    return to_number(object, "the seed", &seed) ? bytes_of(rw_key_from_seed(seed)) : NULL;
}

static PyObject *fold(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_key key;
    PyObject *path;
    if (!PyArg_ParseTuple(args, "O&O!", py_to_key, &key, &PyTuple_Type, &path))
        return NULL;
    for (Py_ssize_t i = 0, count = PyTuple_Size(path); i < count; i++) {
        PyObject *part = PyTuple_GetItem(path, i);
        if (PyUnicode_Check(part)) {
            Py_ssize_t bytes;
            const char *name = PyUnicode_AsUTF8AndSize(part, &bytes);
            if (!name)
                return NULL;
            key = rw_key_fold_bytes(key, name, (size_t)bytes);
            continue;
        }
        if (!PyIndex_Check(part))
            return PyErr_Format(PyExc_TypeError, "cannot fold %R into a key; give an int or a str", part);
        uint64_t number;
        if (!to_number(part, "the number to fold", &number))
            return NULL;
        key = rw_key_fold(key, number);
    }
    return py_from_key(key);
}

static PyObject *read_words(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_key key;
    PyObject *start;
    uint64_t first;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O&Ow*", py_to_key, &key, &start, &out))
        return NULL;
    int valid = to_number(start, "the first word", &first);
    if (valid)
        rw_key_words(key, first, out.buf, (size_t)out.len / sizeof(uint32_t));
    PyBuffer_Release(&out);
    return valid ? Py_NewRef(Py_None) : NULL;
}

static PyObject *to_seed(PyObject *Py_UNUSED(module), PyObject *object)
{
    rw_key key;
    return py_to_key(object, &key) ? PyLong_FromUnsignedLongLong(rw_key_to_seed(key)) : NULL;
}

static PyObject *for_shard(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_key key;
    py_location at;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_key, &key, py_to_location, &at))
        return NULL;
    rw_status status =
        rw_key_for_shard(key, at.mesh, at.rank, at.layout.placements, at.layout.placement_count, &key);
    py_release_location(&at);
    return status == RW_OK ? py_from_key(key) : py_raise(status);
}

PyMethodDef py_random_key_methods[] = {
    {"set_class", set_class, METH_O, NULL},
    {"from_seed", from_seed, METH_O, NULL},
    {"fold", fold, METH_VARARGS, NULL},
    {"read_words", read_words, METH_VARARGS, NULL},
    {"for_shard", for_shard, METH_VARARGS, NULL},
    {"to_seed", to_seed, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
