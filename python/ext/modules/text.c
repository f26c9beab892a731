#include "text.h"
#include "integers.h"

#include <rankwise/run.h>

#include <string.h>

/* Giving up the GIL costs more than encoding a shorter text. */
#define GIL_FREE_BYTES 2048

static void destroy_tokenizer(void *tokenizer)
{
    rw_tokenizer_destroy(tokenizer);
}

static PyObject *tokenizer_or_raise(rw_status status, rw_tokenizer *tokenizer)
{
    if (status != RW_OK)
        return py_raise(status);
    if (!tokenizer)
        Py_RETURN_NONE;
    return py_wrap_handle(tokenizer, "rw_tokenizer", destroy_tokenizer);
}

/* const char *, from bytes or None. */
static int to_optional_path(PyObject *object, void *out)
{
    *(char **)out = NULL;
    return object == Py_None || PyBytes_AsStringAndSize(object, out, NULL) == 0;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_tokenizer_options options = RW_TOKENIZER_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "zO&O&O&O&zzO&", &options.type, to_optional_path, &options.vocab_file,
                          to_optional_path, &options.merge_file, py_to_int, &options.extra_ids, py_to_int,
                          &options.vocab_size, &options.pattern, &options.special_tokens, py_to_int,
                          &options.special_token_count))
        return NULL;
    rw_tokenizer *tokenizer;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tokenizer_create(&options, &tokenizer));
    return tokenizer_or_raise(status, tokenizer);
}

static rw_status set_options(rw_options *options, PyObject *values)
{
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(values, &at, &name, &value);) {
        const char *name_text, *value_text;
        if (!PyArg_Parse(name, "s", &name_text) || !PyArg_Parse(value, "s", &value_text))
            return RW_ERR_INVALID;
        rw_status status = rw_options_set(options, name_text, value_text);
        if (status != RW_OK)
            return status;
    }
    return RW_OK;
}

static PyObject *create_for_run(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *values;
    if (!PyArg_ParseTuple(args, "O!", &PyDict_Type, &values))
        return NULL;
    rw_options *options;
    rw_tokenizer *tokenizer = NULL;
    rw_status status = rw_run_options_create(&options);
    if (status == RW_OK)
        status = set_options(options, values);
    if (status == RW_OK)
        PY_WITHOUT_GIL(status, rw_run_tokenizer_create(options, &tokenizer));
    rw_options_destroy(options);
    return tokenizer_or_raise(status, tokenizer);
}

static PyObject *to_image(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const rw_tokenizer *tokenizer;
    if (!py_to_tokenizer(capsule, &tokenizer))
        return NULL;
    size_t bytes;
    const char *image = rw_tokenizer_image(tokenizer, &bytes);
    return PyBytes_FromStringAndSize(image, (Py_ssize_t)bytes);
}

static PyObject *from_image(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *image;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "y#", &image, &bytes))
        return NULL;
    rw_tokenizer *tokenizer;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tokenizer_from_image(image, (size_t)bytes, &tokenizer));
    return tokenizer_or_raise(status, tokenizer);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const rw_tokenizer *tokenizer;
    if (!py_to_tokenizer(capsule, &tokenizer))
        return NULL;
    return Py_BuildValue("si", rw_tokenizer_type(tokenizer), rw_tokenizer_vocab_size(tokenizer));
}

static PyObject *padded_vocab_size(PyObject *Py_UNUSED(module), PyObject *args)
{
    int64_t size, divisible_by, padded;
    int ranks;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_int64, &size, py_to_int64, &divisible_by, py_to_int, &ranks))
        return NULL;
    rw_status status = rw_padded_vocab_size(size, divisible_by, ranks, &padded);
    return status == RW_OK ? PyLong_FromLongLong(padded) : py_raise(status);
}

static PyObject *id_or_none(int32_t id)
{
    if (id == RW_NO_TOKEN)
        Py_RETURN_NONE;
    return PyLong_FromLong(id);
}

static PyObject *special_id(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    int role;
    if (!PyArg_ParseTuple(args, "O&i", py_to_tokenizer, &tokenizer, &role))
        return NULL;
    return id_or_none(rw_tokenizer_special_id(tokenizer, (rw_special_token)role));
}

static PyObject *extra_id(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    int index;
    if (!PyArg_ParseTuple(args, "O&i", py_to_tokenizer, &tokenizer, &index))
        return NULL;
    return id_or_none(rw_tokenizer_extra_id(tokenizer, index));
}

static PyObject *find(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    const char *token;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "O&s#", py_to_tokenizer, &tokenizer, &token, &bytes))
        return NULL;
    return id_or_none(rw_tokenizer_find(tokenizer, token, (size_t)bytes));
}

static PyObject *token(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    int id;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_tokenizer, &tokenizer, py_to_int, &id))
        return NULL;
    size_t bytes;
    const char *spelling = rw_tokenizer_token(tokenizer, id, &bytes);
    return Py_BuildValue("y#", spelling, (Py_ssize_t)bytes);
}

/* Borrows the UTF-8 of a str, or the content of bytes. */
static bool start_job(const rw_tokenizer *tokenizer, PyObject *text, rw_encode_job *job)
{
    Py_ssize_t bytes = 0;
    char *content = NULL;
    if (PyUnicode_Check(text))
        job->text = PyUnicode_AsUTF8AndSize(text, &bytes);
    else
        job->text = PyBytes_AsStringAndSize(text, &content, &bytes) == 0 ? content : NULL;
    job->bytes = (size_t)bytes;
    job->capacity = job->text ? rw_tokenizer_capacity(tokenizer, job->bytes) : 0;
    return job->text != NULL;
}

static PyObject *capacity(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    PyObject *texts;
    if (!PyArg_ParseTuple(args, "O&O!", py_to_tokenizer, &tokenizer, &PyTuple_Type, &texts))
        return NULL;
    size_t total = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(texts); i++) {
        rw_encode_job job;
        if (!start_job(tokenizer, PyTuple_GetItem(texts, i), &job))
            return NULL;
        total += job.capacity;
    }
    return PyLong_FromSize_t(total);
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    const char *text;
    Py_ssize_t bytes;
    unsigned flags;
    Py_buffer ids;
    if (!PyArg_ParseTuple(args, "O&s#Iw*", py_to_tokenizer, &tokenizer, &text, &bytes, &flags, &ids))
        return NULL;
    size_t count, room = (size_t)ids.len / sizeof(int32_t);
    PyThreadState *saved = bytes >= GIL_FREE_BYTES ? PyEval_SaveThread() : NULL;
    rw_status status = rw_tokenizer_encode(tokenizer, text, (size_t)bytes, flags, ids.buf, room, &count);
    if (saved)
        PyEval_RestoreThread(saved);
    PyBuffer_Release(&ids);
    return status == RW_OK ? PyLong_FromSize_t(count) : py_raise(status);
}

/* Gives each job its share of `ids`. */
static bool start_jobs(const rw_tokenizer *tokenizer, PyObject *texts, const Py_buffer *ids,
                       rw_encode_job *jobs)
{
    size_t used = 0, room = (size_t)ids->len / sizeof(int32_t);
    for (Py_ssize_t i = 0; i < PyTuple_Size(texts); i++) {
        if (!start_job(tokenizer, PyTuple_GetItem(texts, i), &jobs[i]))
            return false;
        jobs[i].ids = (int32_t *)ids->buf + used;
        if (jobs[i].capacity > room - used)
            jobs[i].capacity = room - used; /* The library refuses it. */
        used += jobs[i].capacity;
    }
    return true;
}

static rw_status encode_and_close_up(const rw_tokenizer *tokenizer, rw_encode_job *jobs, size_t count,
                                     unsigned flags, int threads)
{
    rw_status status = rw_tokenizer_encode_batch(tokenizer, jobs, count, flags, threads);
    for (size_t i = 1; status == RW_OK && i < count; i++)
        jobs[i].ids =
            memmove(jobs[i - 1].ids + jobs[i - 1].count, jobs[i].ids, jobs[i].count * sizeof(int32_t));
    return status;
}

static PyObject *from_count(const void *job)
{
    return PyLong_FromSize_t(((const rw_encode_job *)job)->count);
}

/* Leaves the texts' ids end to end in `ids`, and returns their counts. */
static PyObject *encode_batch(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    PyObject *texts, *counts = NULL;
    unsigned flags;
    int threads;
    Py_buffer ids;
    if (!PyArg_ParseTuple(args, "O&O!IO&w*", py_to_tokenizer, &tokenizer, &PyTuple_Type, &texts, &flags,
                          py_to_int, &threads, &ids))
        return NULL;
    size_t count = (size_t)PyTuple_Size(texts);
    rw_encode_job *jobs = PyMem_Calloc(count + 1, sizeof *jobs);
    if (!jobs) {
        PyErr_NoMemory();
    } else if (start_jobs(tokenizer, texts, &ids, jobs)) {
        rw_status status;
        PY_WITHOUT_GIL(status, encode_and_close_up(tokenizer, jobs, count, flags, threads));
        counts = status == RW_OK ? py_from_array(jobs, count, sizeof *jobs, from_count) : py_raise(status);
    }
    PyMem_Free(jobs);
    PyBuffer_Release(&ids);
    return counts;
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    Py_buffer ids;
    unsigned flags;
    if (!PyArg_ParseTuple(args, "O&y*I", py_to_tokenizer, &tokenizer, &ids, &flags))
        return NULL;
    char *text;
    size_t bytes, count = (size_t)ids.len / sizeof(int32_t);
    /* With the GIL held, no other thread changes an id between its check and its use. */
    rw_status status = rw_tokenizer_decode(tokenizer, ids.buf, count, flags, &text, &bytes);
    PyBuffer_Release(&ids);
    PyObject *result =
        status == RW_OK ? PyBytes_FromStringAndSize(text, (Py_ssize_t)bytes) : py_raise(status);
    rw_free(text);
    return result;
}

PyMethodDef py_text_methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"create_for_run", create_for_run, METH_VARARGS, NULL},
    {"to_image", to_image, METH_O, NULL},
    {"from_image", from_image, METH_VARARGS, NULL},
    {"describe", describe, METH_O, NULL},
    {"padded_vocab_size", padded_vocab_size, METH_VARARGS, NULL},
    {"special_id", special_id, METH_VARARGS, NULL},
    {"extra_id", extra_id, METH_VARARGS, NULL},
    {"find", find, METH_VARARGS, NULL},
    {"token", token, METH_VARARGS, NULL},
    {"capacity", capacity, METH_VARARGS, NULL},
    {"encode", encode, METH_VARARGS, NULL},
    {"encode_batch", encode_batch, METH_VARARGS, NULL},
    {"decode", decode, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
