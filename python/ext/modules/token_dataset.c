#include "integers.h"
#include "services.h"

#include <rankwise/data_options.h>

#include <stdlib.h>

/* The data set borrows its files, so it holds their Python objects. */
typedef struct held_dataset {
    rw_token_dataset *dataset;
    PyObject *files;
} held_dataset;

static void release(void *handle)
{
    held_dataset *held = handle;
    rw_token_dataset_destroy(held->dataset);
    Py_DECREF(held->files);
    free(held);
}

static int to_dataset(PyObject *object, void *out)
{
    const held_dataset *held = py_unwrap_handle(object, "rw_token_dataset");
    *(const rw_token_dataset **)out = held ? held->dataset : NULL;
    return held != NULL;
}

static int to_file(PyObject *file, void *out)
{
    return (*(const rw_tokens **)out = py_unwrap_handle(file, "rw_tokens")) != NULL;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_token_dataset_options options = RW_TOKEN_DATASET_OPTIONS_INIT;
    PyObject *objects;
    uint64_t seq_length;
    int part, count;
    if (!PyArg_ParseTuple(args, "OO&(ddd)i", &objects, py_to_position, &seq_length, &options.split[0],
                          &options.split[1], &options.split[2], &part))
        return NULL;
    options.seq_length = seq_length;
    options.part = (rw_split_part)part;
    const rw_tokens **files = py_to_array(objects, sizeof(rw_tokens *), to_file, &count);
    if (!files)
        return NULL;
    rw_token_dataset *dataset;
    rw_status status = rw_token_dataset_create(files, (size_t)count, &options, &dataset);
    PyMem_Free(files);
    if (status != RW_OK)
        return py_raise(status);
    held_dataset *held = malloc(sizeof *held);
    if (!held) {
        rw_token_dataset_destroy(dataset);
        return PyErr_NoMemory();
    }
    *held = (held_dataset){dataset, Py_NewRef(objects)};
    unsigned long long size = rw_token_dataset_size(dataset), hash = rw_token_dataset_fingerprint(dataset);
    return Py_BuildValue("NKK", py_wrap_handle(held, "rw_token_dataset", release), size, hash);
}

static rw_status check_room(const rw_token_dataset *dataset, Py_buffer buffer, size_t extra,
                            size_t item_bytes)
{
    return (size_t)buffer.len == (rw_token_dataset_seq_length(dataset) + extra) * item_bytes
               ? RW_OK
               : rw_set_error(RW_ERR_INVALID, "a data set's seq_length cannot be changed; make another");
}

/* Reading may wait for the disk, so it gives up the GIL. */
static PyObject *read_ids(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_token_dataset *dataset;
    uint64_t index;
    Py_buffer ids;
    if (!PyArg_ParseTuple(args, "O&O&w*", to_dataset, &dataset, py_to_position, &index, &ids))
        return NULL;
    rw_status status = check_room(dataset, ids, 1, sizeof(int64_t));
    if (status == RW_OK)
        PY_WITHOUT_GIL(status, rw_token_dataset_read(dataset, index, RW_INT64, ids.buf));
    PyBuffer_Release(&ids);
    return py_none_or_raise(status);
}

static PyObject *boundaries(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_token_dataset *dataset;
    uint64_t index;
    int64_t eod;
    Py_buffer positions, mask, starts;
    if (!PyArg_ParseTuple(args, "O&O&O&w*w*w*", to_dataset, &dataset, py_to_position, &index, py_to_int64,
                          &eod, &positions, &mask, &starts))
        return NULL;
    rw_status status = RW_ERR_INVALID;
    if (check_room(dataset, positions, 0, sizeof(int64_t)) == RW_OK &&
        check_room(dataset, mask, 0, sizeof(float)) == RW_OK &&
        check_room(dataset, starts, 1, sizeof(int32_t)) == RW_OK)
        PY_WITHOUT_GIL(status,
                       rw_token_dataset_boundaries(dataset, index, eod, positions.buf, mask.buf, starts.buf));
    PyBuffer_Release(&positions);
    PyBuffer_Release(&mask);
    PyBuffer_Release(&starts);
    return py_none_or_raise(status);
}

static PyObject *locate(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_token_dataset *dataset;
    uint64_t index;
    if (!PyArg_ParseTuple(args, "O&O&", to_dataset, &dataset, py_to_position, &index))
        return NULL;
    rw_sample_place place;
    rw_status status = rw_token_dataset_locate(dataset, index, &place);
    if (status != RW_OK)
        return py_raise(status);
    return Py_BuildValue("nKK", (Py_ssize_t)place.file_index, (unsigned long long)place.first_document,
                         (unsigned long long)place.document_count);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *object)
{
    const rw_token_dataset *dataset;
    if (!to_dataset(object, &dataset))
        return NULL;
    char *origin;
    rw_status status = rw_token_dataset_describe(dataset, &origin);
    PyObject *text = status == RW_ERR_NOMEM ? py_raise(status) : py_from_text(origin);
    rw_free(origin);
    return text;
}

static PyObject *parse_split(PyObject *Py_UNUSED(module), PyObject *object)
{
    const char *text;
    double split[RW_SPLIT_PARTS];
    if (!PyArg_Parse(object, "s", &text))
        return NULL;
    rw_status status = rw_split_parse(text, split);
    return status == RW_OK ? Py_BuildValue("ddd", split[0], split[1], split[2]) : py_raise(status);
}

static PyObject *from_path(const void *item)
{
    const rw_data_path *path = item;
    return Py_BuildValue("NNd", py_from_text(path->name), py_from_text(path->path), path->weight);
}

static PyObject *read_list(PyObject *Py_UNUSED(module), PyObject *object)
{
    const rw_options *options;
    if (!py_to_options(object, &options))
        return NULL;
    rw_data_list *list;
    rw_status status = rw_data_list_create(options, &list);
    if (status != RW_OK)
        return py_raise(status);
    PyObject *result =
        Py_BuildValue("NN(ddd)", py_from_array(list->paths, list->count, sizeof *list->paths, from_path),
                      PyBool_FromLong(list->has_weights), list->split[0], list->split[1], list->split[2]);
    rw_data_list_destroy(list);
    return result;
}

PyMethodDef py_token_dataset_methods[] = {
    {"create", create, METH_VARARGS, NULL},         {"read", read_ids, METH_VARARGS, NULL},
    {"boundaries", boundaries, METH_VARARGS, NULL}, {"locate", locate, METH_VARARGS, NULL},
    {"describe", describe, METH_O, NULL},           {"parse_split", parse_split, METH_O, NULL},
    {"read_list", read_list, METH_O, NULL},         {NULL, NULL, 0, NULL},
};
