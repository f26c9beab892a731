/* Making token files. tokens.c reads them. */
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

/* Ends a callback. All run on the calling thread, so an exception stays for py_raise(), and Ctrl-C is seen.
 */
static rw_status leave(PyGILState_STATE gil, PyObject *result)
{
    bool goes_on = result != NULL;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return goes_on ? RW_OK : rw_set_error(RW_ERR_STATE, "interrupted; nothing is written");
}

static rw_status report_progress(void *callback, const rw_tokenize_report *report)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    return leave(gil, PyErr_CheckSignals() == 0 ? PyObject_CallFunction(callback, "(N)", from_report(report))
                                                : NULL);
}

static int to_path(PyObject *object, void *out)
{
    return PyBytes_AsStringAndSize(object, out, NULL) == 0;
}

static int to_options(PyObject *tuple, void *out)
{
    rw_tokenize_options *options = out;
    int input_format, output_format, skip_bad_lines;
    uint64_t max_line_bytes;
    if (!PyArg_ParseTuple(tuple, "iizIO&O&p", &input_format, &output_format, &options->json_key,
                          &options->encode_flags, py_to_int, &options->threads, py_to_position,
                          &max_line_bytes, &skip_bad_lines))
        return 0;
    options->input_format = (rw_corpus_format)input_format;
    options->output_format = (rw_tokens_format)output_format;
    options->max_line_bytes = max_line_bytes;
    options->skip_bad_lines = skip_bad_lines;
    options->progress = report_progress;
    return 1;
}

static PyObject *tokenize(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_tokenizer *tokenizer;
    PyObject *paths;
    const char *prefix;
    int count;
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&OyO&O", py_to_tokenizer, &tokenizer, &paths, &prefix, to_options, &options,
                          &options.progress_context))
        return NULL;
    const char **inputs = py_to_array(paths, sizeof *inputs, to_path, &count);
    if (!inputs)
        return NULL;
    rw_tokenize_report report = RW_TOKENIZE_REPORT_INIT;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tokenize(tokenizer, inputs, (size_t)count, prefix, &options, &report));
    PyMem_Free(inputs);
    return status == RW_OK ? from_report(&report) : py_raise(status);
}

static PyObject *from_text(const void *item)
{
    const rw_corpus_text *text = item;
    return PyUnicode_FromStringAndSize(text->data, (Py_ssize_t)text->bytes);
}

static rw_status visit_document(void *callback, const rw_corpus_text *texts, size_t count)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    return leave(
        gil, PyObject_CallFunction(callback, "(N)", py_from_array(texts, count, sizeof *texts, from_text)));
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *paths, *visit;
    int count;
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "OO&OO", &paths, to_options, &options, &options.progress_context, &visit))
        return NULL;
    const char **inputs = py_to_array(paths, sizeof *inputs, to_path, &count);
    if (!inputs)
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_corpus_scan(inputs, (size_t)count, &options, visit_document, visit, NULL));
    PyMem_Free(inputs);
    return py_none_or_raise(status);
}

static rw_status note_file(void *files, const char *path)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    return leave(gil, PyErr_CheckSignals() == 0
                          ? PyObject_CallMethod(files, "append", "(N)", PyUnicode_DecodeFSDefault(path))
                          : NULL);
}

static PyObject *list_files(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    int format;
    PyObject *files = PyArg_ParseTuple(args, "yi", &path, &format) ? PyList_New(0) : NULL;
    if (!files)
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_corpus_list(path, (rw_corpus_format)format, note_file, files));
    if (status == RW_OK)
        return files;
    Py_DECREF(files);
    return py_raise(status);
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

static void destroy_writer(void *writer)
{
    rw_token_writer_destroy(writer);
}

static PyObject *create_writer(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *prefix;
    int format, vocab_size;
    if (!PyArg_ParseTuple(args, "yiO&", &prefix, &format, py_to_int, &vocab_size))
        return NULL;
    rw_token_writer *writer;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_token_writer_create(prefix, (rw_tokens_format)format, vocab_size, &writer));
    return status == RW_OK ? py_wrap_handle(writer, "rw_token_writer", destroy_writer) : py_raise(status);
}

static int to_writer(PyObject *object, void *out)
{
    *(rw_token_writer **)out = py_unwrap_handle(object, "rw_token_writer");
    return *(rw_token_writer **)out != NULL;
}

static int to_length(PyObject *object, void *out)
{
    *(size_t *)out = PyLong_AsSize_t(object);
    return !PyErr_Occurred();
}

/* It keeps the GIL, which is what lets threads share a writer. The lengths add up to that of `ids`. */
static PyObject *add_document(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_token_writer *writer;
    Py_buffer ids;
    PyObject *tuple, *result = NULL;
    int count;
    if (!PyArg_ParseTuple(args, "O&y*O", to_writer, &writer, &ids, &tuple))
        return NULL;
    size_t *lengths = py_to_array(tuple, sizeof *lengths, to_length, &count);
    if (lengths)
        result = py_none_or_raise(rw_token_writer_add_sequences(writer, ids.buf, lengths, (size_t)count));
    PyMem_Free(lengths);
    PyBuffer_Release(&ids);
    return result;
}

static PyObject *finish_writer(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_token_writer *writer;
    if (!to_writer(capsule, &writer))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_token_writer_finish(writer));
    return py_none_or_raise(status);
}

PyMethodDef py_corpus_methods[] = {
    {"tokenize", tokenize, METH_VARARGS, NULL},           {"scan", scan, METH_VARARGS, NULL},
    {"list_files", list_files, METH_VARARGS, NULL},       {"read_corpus", read_corpus, METH_VARARGS, NULL},
    {"create_writer", create_writer, METH_VARARGS, NULL}, {"add_document", add_document, METH_VARARGS, NULL},
    {"finish_writer", finish_writer, METH_O, NULL},       {NULL, NULL, 0, NULL},
};
