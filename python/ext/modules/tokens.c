#include "integers.h"

#include <rankwise/tokens.h>

static void close_tokens(void *tokens)
{
    rw_tokens_close(tokens);
}

static int to_tokens(PyObject *object, void *out)
{
    *(const rw_tokens **)out = py_unwrap_handle(object, "rw_tokens");
    return *(const rw_tokens **)out != NULL;
}

static PyObject *probe(PyObject *Py_UNUSED(module), PyObject *object)
{
    const char *path;
    return PyArg_Parse(object, "y", &path) ? PyBool_FromLong(rw_tokens_probe(path)) : NULL;
}

static PyObject *open_file(PyObject *Py_UNUSED(module), PyObject *object)
{
    const char *path;
    if (!PyArg_Parse(object, "y", &path))
        return NULL;
    rw_tokens *tokens;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tokens_open(path, &tokens));
    if (status != RW_OK)
        return py_raise(status);
    unsigned long long count = rw_tokens_count(tokens), documents = rw_tokens_document_count(tokens);
    unsigned long long fingerprint;
    PY_WITHOUT_GIL(fingerprint, rw_tokens_fingerprint(tokens));
    int format = (int)rw_tokens_file_format(tokens);
    const char *dtype = rw_dtype_name(rw_tokens_dtype(tokens));
    return Py_BuildValue("NisKKK", py_wrap_handle(tokens, "rw_tokens", close_tokens), format, dtype, count,
                         documents, fingerprint);
}

static PyObject *max_id(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const rw_tokens *tokens;
    if (!to_tokens(capsule, &tokens))
        return NULL;
    int64_t largest;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tokens_max_id(tokens, &largest));
    return status == RW_OK ? PyLong_FromLongLong(largest) : py_raise(status);
}

static PyObject *document(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokens *tokens;
    uint64_t index, first, count;
    if (!PyArg_ParseTuple(args, "O&O&", to_tokens, &tokens, py_to_position, &index))
        return NULL;
    rw_status status = rw_tokens_document(tokens, index, &first, &count);
    if (status != RW_OK)
        return py_raise(status);
    return Py_BuildValue("KK", (unsigned long long)first, (unsigned long long)count);
}

/* Reading may wait for the disk, so it gives up the GIL. */
static PyObject *read_ids(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokens *tokens;
    uint64_t first;
    Py_buffer ids;
    if (!PyArg_ParseTuple(args, "O&O&w*", to_tokens, &tokens, py_to_position, &first, &ids))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status,
                   rw_tokens_read(tokens, first, (size_t)ids.len / sizeof(int64_t), RW_INT64, ids.buf));
    PyBuffer_Release(&ids);
    return py_none_or_raise(status);
}

PyMethodDef py_tokens_methods[] = {
    {"probe", probe, METH_O, NULL},         {"open_file", open_file, METH_O, NULL},
    {"max_id", max_id, METH_O, NULL},       {"document", document, METH_VARARGS, NULL},
    {"read", read_ids, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL},
};
