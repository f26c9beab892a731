#include "integers.h"
#include "text.h"

#include <rankwise/tokens.h>

static PyObject *from_report(const rw_tokenize_report *report)
{
    return Py_BuildValue("KKKKKKK", (unsigned long long)report->tokens, (unsigned long long)report->documents,
                         (unsigned long long)report->skipped_lines, (unsigned long long)report->input_bytes,
                         (unsigned long long)report->total_input_bytes,
                         (unsigned long long)report->jsonl_inputs, (unsigned long long)report->text_inputs);
}

/* Runs on the calling thread, so an exception stays for py_raise(), and Ctrl-C is seen. */
static rw_status report_progress(void *callback, const rw_tokenize_report *report)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result =
        PyErr_CheckSignals() == 0 ? PyObject_CallFunction(callback, "(N)", from_report(report)) : NULL;
    bool goes_on = result != NULL;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return goes_on ? RW_OK : rw_set_error(RW_ERR_STATE, "interrupted; nothing is written");
}

static int to_path(PyObject *object, void *out)
{
    return PyBytes_AsStringAndSize(object, out, NULL) == 0;
}

static PyObject *tokenize(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    PyObject *paths;
    const char *prefix;
    int input_format, output_format, skip_bad_lines, count;
    uint64_t max_line_bytes;
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&OyiizIO&O&pO", py_to_tokenizer, &tokenizer, &paths, &prefix, &input_format,
                          &output_format, &options.json_key, &options.encode_flags, py_to_int,
                          &options.threads, py_to_position, &max_line_bytes, &skip_bad_lines,
                          &options.progress_context))
        return NULL;
    options.input_format = (rw_corpus_format)input_format;
    options.output_format = (rw_tokens_format)output_format;
    options.max_line_bytes = max_line_bytes;
    options.skip_bad_lines = skip_bad_lines;
    options.progress = report_progress;
    const char **inputs = py_to_array(paths, sizeof *inputs, to_path, &count);
    if (!inputs)
        return NULL;
    rw_tokenize_report report = RW_TOKENIZE_REPORT_INIT;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tokenize(tokenizer, inputs, (size_t)count, prefix, &options, &report));
    PyMem_Free(inputs);
    return status == RW_OK ? from_report(&report) : py_raise(status);
}

static PyObject *read_corpus(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    int must_be_utf8;
    if (!PyArg_ParseTuple(args, "yp", &path, &must_be_utf8))
        return NULL;
    char *text;
    size_t bytes;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_corpus_read(path, must_be_utf8, &text, &bytes));
    PyObject *result =
        status == RW_OK ? PyBytes_FromStringAndSize(text, (Py_ssize_t)bytes) : py_raise(status);
    rw_free(text);
    return result;
}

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
    return to_path(object, &path) ? PyBool_FromLong(rw_tokens_probe(path)) : NULL;
}

static PyObject *open_file(PyObject *Py_UNUSED(module), PyObject *object)
{
    const char *path;
    if (!to_path(object, &path))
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

static PyObject *sample_count(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokens *tokens;
    uint64_t seq_length;
    if (!PyArg_ParseTuple(args, "O&O&", to_tokens, &tokens, py_to_position, &seq_length))
        return NULL;
    return PyLong_FromUnsignedLongLong(rw_tokens_sample_count(tokens, seq_length));
}

/* The sample's length is one less than that of `ids`. */
static PyObject *sample(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokens *tokens;
    uint64_t index;
    Py_buffer ids;
    if (!PyArg_ParseTuple(args, "O&O&w*", to_tokens, &tokens, py_to_position, &index, &ids))
        return NULL;
    size_t seq_length = (size_t)ids.len / sizeof(int64_t) - 1;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tokens_sample(tokens, seq_length, index, RW_INT64, ids.buf));
    PyBuffer_Release(&ids);
    return py_none_or_raise(status);
}

PyMethodDef py_tokens_methods[] = {
    {"tokenize", tokenize, METH_VARARGS, NULL},
    {"read_corpus", read_corpus, METH_VARARGS, NULL},
    {"probe", probe, METH_O, NULL},
    {"open_file", open_file, METH_O, NULL},
    {"max_id", max_id, METH_O, NULL},
    {"document", document, METH_VARARGS, NULL},
    {"read", read_ids, METH_VARARGS, NULL},
    {"sample_count", sample_count, METH_VARARGS, NULL},
    {"sample", sample, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
