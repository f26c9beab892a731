#include "binding.h"

#include <string.h>

PyObject *py_from_text(const char *text)
{
    if (!text)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

PyObject *py_raise(rw_status status)
{
    if (PyErr_Occurred())
        return NULL;
    const char *text = rw_last_error();
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
    PyObject *errors = message ? PyImport_ImportModule("rankwise.errors") : NULL;
    PyObject *error = errors ? PyObject_CallMethod(errors, "_from_status", "iO", (int)status, message) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

PyObject *py_none_or_raise(rw_status status)
{
    if (status != RW_OK)
        return py_raise(status);
    Py_RETURN_NONE;
}

static void destroy_capsule(PyObject *capsule)
{
    void (*destroy)(void *) = (void (*)(void *))PyCapsule_GetContext(capsule);
    destroy(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *py_wrap_handle(void *handle, const char *type_name, void (*destroy)(void *handle))
{
    PyObject *capsule = PyCapsule_New(handle, type_name, destroy_capsule);
    if (capsule)
        PyCapsule_SetContext(capsule, (void *)destroy);
    else
        destroy(handle);
    return capsule;
}

void *py_unwrap_handle(PyObject *capsule, const char *type_name)
{
    if (PyCapsule_IsValid(capsule, type_name))
        return PyCapsule_GetPointer(capsule, type_name);
    return PyErr_Format(PyExc_TypeError, "expected an %s handle, not %R", type_name, capsule);
}

int py_to_uint64(PyObject *object, void *out)
{
    PyObject *integer = PyNumber_Index(object);
    if (!integer)
        return 0;
    *(uint64_t *)out = PyLong_AsUnsignedLongLong(integer);
    bool in_range = !PyErr_Occurred();
    if (!in_range) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError, "%R is out of range; give a whole number from 0 to 2**64 - 1",
                     integer);
    }
    Py_DECREF(integer);
    return in_range;
}

int py_to_dtype(PyObject *object, void *out)
{
    const char *name = PyUnicode_AsUTF8AndSize(object, NULL);
    if (!name)
        return 0;
    rw_status status = rw_dtype_parse(name, out);
    if (status != RW_OK)
        py_raise(status);
    return status == RW_OK;
}
