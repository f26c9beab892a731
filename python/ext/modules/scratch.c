#include "integers.h"
#include "services.h"

/* The bytes of one view. It retains their block, so that arrays over it survive growth and the set's end. */
typedef struct view_object {
    PyObject ob_base;
    rw_scratch_block *block;
    void *data;
    size_t bytes;
} view_object;

static int view_get_buffer(PyObject *self, Py_buffer *buffer, int flags)
{
    const view_object *view = (view_object *)self;
    return PyBuffer_FillInfo(buffer, self, view->data, (Py_ssize_t)view->bytes, 0, flags);
}

static void view_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    rw_scratch_block_release(((view_object *)self)->block);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *wrap_view(const rw_scratch_view *view)
{
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, (void *)view_get_buffer}, {Py_tp_dealloc, (void *)view_dealloc}, {0, NULL}};
    static PyType_Spec spec = {"rankwise.scratch.Memory", sizeof(view_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyObject *type;
    rw_scratch_block_retain(view->block);
    if (!type)
        type = PyType_FromSpec(&spec);
    view_object *self = type ? PyObject_New(view_object, (PyTypeObject *)type) : NULL;
    if (!self) {
        rw_scratch_block_release(view->block);
        return NULL;
    }
    self->block = view->block;
    self->data = view->data;
    self->bytes = view->bytes;
    return (PyObject *)self;
}

/* A Python allocator has allocate(bytes, alignment), which gives an address, and release(address). Each
 * block holds a reference to it. Only sets that Python owns have one, so the GIL is held. */
static void *call_allocate(void *allocator, size_t bytes, size_t alignment)
{
    PyObject *address =
        PyObject_CallMethod(allocator, "allocate", "nn", (Py_ssize_t)bytes, (Py_ssize_t)alignment);
    void *memory = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    if (memory)
        Py_INCREF((PyObject *)allocator);
    return memory;
}

static void call_release(void *allocator, void *memory, size_t Py_UNUSED(bytes))
{
    py_callback callback = py_enter();
    PyObject *result = PyObject_CallMethod(allocator, "release", "N", PyLong_FromVoidPtr(memory));
    if (!result)
        PyErr_WriteUnraisable(allocator);
    Py_XDECREF(result);
    Py_DECREF((PyObject *)allocator);
    py_leave(callback, NULL);
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_scratch_options options = RW_SCRATCH_OPTIONS_INIT;
    uint64_t alignment;
    PyObject *source;
    if (!PyArg_ParseTuple(args, "O&O", py_to_position, &alignment, &source))
        return NULL;
    rw_allocator allocator = {source, call_allocate, call_release};
    options.allocator = source == Py_None ? NULL : &allocator;
    options.alignment = alignment;
    rw_scratch *scratch;
    rw_status status = rw_scratch_create(&options, &scratch);
    PyObject *capsule = py_own_service(PY_SCRATCH, status, scratch);
    if (capsule)
        py_unwrap_service(PY_SCRATCH, capsule)->kept = Py_NewRef(source);
    return capsule;
}

static PyObject *get(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule, *sizes;
    const char *name;
    rw_dtype dtype;
    if (!PyArg_ParseTuple(args, "OsO&O", &capsule, &name, py_to_dtype, &dtype, &sizes))
        return NULL;
    int ndim;
    int64_t *shape = py_to_array(sizes, sizeof *shape, py_to_int64, &ndim);
    py_service *service = shape ? py_unwrap_idle_service(PY_SCRATCH, capsule) : NULL;
    rw_scratch_view view;
    rw_status status = RW_ERR_STATE;
    if (service) {
        service->calls++;
        status = rw_scratch_get(service->handle, name, dtype, shape, ndim, &view);
        service->calls--;
    }
    PyMem_Free(shape);
    return status == RW_OK ? wrap_view(&view) : py_raise(status);
}

static PyObject *clear(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_service *service = py_unwrap_idle_service(PY_SCRATCH, capsule);
    if (!service)
        return NULL;
    service->calls++;
    rw_scratch_clear(service->handle);
    service->calls--;
    Py_RETURN_NONE;
}

static PyObject *statistics(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const py_service *service = py_unwrap_service(PY_SCRATCH, capsule);
    if (!service)
        return NULL;
    rw_scratch_stats stats = rw_scratch_statistics(service->handle);
    return Py_BuildValue("nnnKK", (Py_ssize_t)stats.buffers, (Py_ssize_t)stats.bytes,
                         (Py_ssize_t)stats.peak_bytes, (unsigned long long)stats.requests,
                         (unsigned long long)stats.allocations);
}

static PyObject *buffer_at(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "On", &capsule, &index))
        return NULL;
    const py_service *service = py_unwrap_service(PY_SCRATCH, capsule);
    if (!service)
        return NULL;
    const rw_scratch_buffer *buffer = rw_scratch_at(service->handle, (size_t)index);
    if (!buffer)
        Py_RETURN_NONE;
    return Py_BuildValue("NsnKK", py_from_text(buffer->name), rw_dtype_name(buffer->dtype),
                         (Py_ssize_t)buffer->bytes, (unsigned long long)buffer->requests,
                         (unsigned long long)buffer->allocations);
}

PyMethodDef py_scratch_methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"get", get, METH_VARARGS, NULL},
    {"clear", clear, METH_O, NULL},
    {"statistics", statistics, METH_O, NULL},
    {"buffer_at", buffer_at, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
