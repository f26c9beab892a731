#include "binding.h"

#include <stdio.h>
#include <string.h>

PyObject *py_from_text(const char *text)
{
    if (!text)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

/* Takes over `message`. */
static PyObject *raise_with(rw_status status, PyObject *message)
{
    PyObject *errors = message ? PyImport_ImportModule("rankwise.errors") : NULL;
    PyObject *error = errors ? PyObject_CallMethod(errors, "_from_status", "iO", (int)status, message) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

PyObject *py_raise(rw_status status)
{
    if (PyErr_Occurred())
        return NULL;
    const char *text = rw_last_error();
    return raise_with(status, PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace"));
}

PyObject *py_fail(rw_status status, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *message = PyErr_Occurred() ? NULL : PyUnicode_FromFormatV(format, values);
    va_end(values);
    return raise_with(status, message);
}

PyObject *py_none_or_raise(rw_status status)
{
    if (status != RW_OK)
        return py_raise(status);
    Py_RETURN_NONE;
}

py_callback py_enter(void)
{
    py_callback callback = {.gil = PyGILState_Ensure()};
    PyErr_Fetch(&callback.type, &callback.value, &callback.traceback);
    return callback;
}

static rw_status translate_exception(char *message)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *errors = PyImport_ImportModule("rankwise.errors");
    PyObject *answer = errors ? PyObject_CallMethod(errors, "_crossing", "(O)", value) : NULL;
    int status = RW_ERR_COMM, is_ours = 0;
    const char *text = "a call into Python was interrupted";
    if (answer)
        PyArg_ParseTuple(answer, "isp", &status, &text, &is_ours);
    if (message)
        snprintf(message, PY_MESSAGE_BYTES, "%s", text);
    else
        rw_set_error((rw_status)status, text);
    Py_XDECREF(answer);
    Py_XDECREF(errors);
    PyErr_Restore(type, value, traceback);
    if (is_ours)
        PyErr_Clear();
    return (rw_status)status;
}

rw_status py_leave(py_callback callback, char message[PY_MESSAGE_BYTES])
{
    rw_status status = PyErr_Occurred() ? translate_exception(message) : RW_OK;
    if (callback.type)
        PyErr_Restore(callback.type, callback.value, callback.traceback);
    PyGILState_Release(callback.gil);
    return status;
}

void py_forget_if_ok(rw_status status)
{
    if (status == RW_OK)
        PyErr_Clear();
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

PyObject *py_attribute(PyObject *object, const char *name, PyObject **interned)
{
    if (!*interned)
        *interned = PyUnicode_InternFromString(name);
    PyObject *value = *interned ? PyObject_GetAttr(object, *interned) : NULL;
    if (!value)
        PyErr_Clear();
    return value;
}

void *py_unwrap_handle(PyObject *object, const char *type_name)
{
    static PyObject *name;
    PyObject *capsule =
        PyCapsule_CheckExact(object) ? Py_NewRef(object) : py_attribute(object, "_handle", &name);
    void *handle = PyCapsule_IsValid(capsule, type_name) ? PyCapsule_GetPointer(capsule, type_name) : NULL;
    Py_XDECREF(capsule);
    return handle ? handle : PyErr_Format(PyExc_TypeError, "expected an %s, not %R", type_name, object);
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
