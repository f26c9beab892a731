#include "timer.h"

typedef struct timer_object {
    PyObject ob_base;
    PyObject *capsule; /* Keeps `set`. */
    py_service *set;
    rw_timer *timer;
} timer_object;

static void dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    Py_DECREF(((timer_object *)self)->capsule);
    PyObject_Free(self);
    Py_DECREF(type);
}

static inline PyObject *alone(PyObject *object, rw_status (*call)(rw_timer *))
{
    const timer_object *self = (timer_object *)object;
    if (!self->set->handle)
        return py_raise_recalled(self->set);
    self->set->calls++;
    rw_status status = call(self->timer);
    self->set->calls--;
    return status == RW_OK ? Py_NewRef(Py_None) : py_raise(status);
}

/* The truth of the only argument, `barrier`, or -1 with an exception. */
static int read_barrier(PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    Py_ssize_t named = names ? PyTuple_Size(names) : 0;
    if (count + named > 1 ||
        (named && PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, 0), "barrier") != 0)) {
        PyErr_SetString(PyExc_TypeError, "a timer's start() and stop() take only the argument barrier");
        return -1;
    }
    return count + named ? PyObject_IsTrue(args[0]) : 0;
}

static PyObject *together(PyObject *object, rw_status (*call)(rw_timer *))
{
    const timer_object *self = (timer_object *)object;
    if (!self->set->handle)
        return py_raise_recalled(self->set);
    rw_status status;
    PY_SERVICE_WITHOUT_GIL(self->set, status, call(self->timer));
    return py_none_or_raise(status);
}

static PyObject *start(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    int barrier = count || names ? read_barrier(args, count, names) : 0;
    if (barrier == 0)
        return alone(self, rw_timer_start);
    return barrier < 0 ? NULL : together(self, rw_timer_start_together);
}

static PyObject *stop(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    int barrier = count || names ? read_barrier(args, count, names) : 0;
    if (barrier == 0)
        return alone(self, rw_timer_stop);
    return barrier < 0 ? NULL : together(self, rw_timer_stop_together);
}

static PyObject *enter(PyObject *self, PyObject *Py_UNUSED(args))
{
    PyObject *none = alone(self, rw_timer_start);
    Py_XDECREF(none);
    return none ? Py_NewRef(self) : NULL;
}

static PyObject *leave(PyObject *self, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count))
{
    return alone(self, rw_timer_stop);
}

static rw_status reset_and_succeed(rw_timer *timer)
{
    rw_timer_reset(timer);
    return RW_OK;
}

static PyObject *reset(PyObject *self, PyObject *Py_UNUSED(args))
{
    return alone(self, reset_and_succeed);
}

static PyObject *elapsed(PyObject *object, PyObject *args, PyObject *keywords)
{
    static char *names[] = {(char *)"reset", (char *)"barrier", NULL};
    const timer_object *self = (timer_object *)object;
    int zero = 1, barrier = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|pp:elapsed", names, &zero, &barrier))
        return NULL;
    if (!self->set->handle)
        return py_raise_recalled(self->set);
    double seconds;
    rw_status status;
    self->set->calls++;
    if (barrier)
        PY_WITHOUT_GIL(status, rw_timer_elapsed_together(self->timer, zero, &seconds));
    else
        status = rw_timer_elapsed(self->timer, zero, &seconds);
    self->set->calls--;
    return status == RW_OK ? PyFloat_FromDouble(seconds) : py_raise(status);
}

static PyObject *active_time(PyObject *object, PyObject *Py_UNUSED(args))
{
    const timer_object *self = (timer_object *)object;
    if (!self->set->handle)
        return py_raise_recalled(self->set);
    return PyFloat_FromDouble(rw_timer_describe(self->timer).active_s);
}

typedef enum field {
    NAME,
    PARENT,
    LEVEL,
    ENABLED,
    RUNNING,
    COUNT
} field;
static field fields[] = {NAME, PARENT, LEVEL, ENABLED, RUNNING, COUNT};

static PyObject *get_field(PyObject *object, void *which)
{
    const timer_object *self = (timer_object *)object;
    if (!self->set->handle)
        return py_raise_recalled(self->set);
    rw_timer_info info = rw_timer_describe(self->timer);
    switch (*(field *)which) {
    case NAME:
        return py_from_text(info.name);
    case PARENT:
        return py_from_text(info.parent);
    case LEVEL:
        return PyLong_FromLong(info.level);
    case ENABLED:
        return PyBool_FromLong(info.enabled);
    case RUNNING:
        return PyBool_FromLong(info.running);
    default:
        return PyLong_FromUnsignedLongLong(info.count);
    }
}

#define METHOD(function) (PyCFunction)(void (*)(void))(function)

static PyMethodDef methods[] = {
    {"start", METHOD(start), METH_FASTCALL | METH_KEYWORDS,
     "start($self, barrier=False)\n--\n\nStart it, after a barrier if asked. It must not be running."},
    {"stop", METHOD(stop), METH_FASTCALL | METH_KEYWORDS,
     "stop($self, barrier=False)\n--\n\nStop it, after a barrier if asked. It must be running."},
    {"reset", reset, METH_NOARGS, "reset($self)\n--\n\nZero the elapsed time, and leave it stopped."},
    {"elapsed", METHOD(elapsed), METH_VARARGS | METH_KEYWORDS,
     "elapsed($self, reset=True, barrier=False)\n--\n\nSeconds since the last reset. A running timer runs "
     "on."},
    {"active_time", active_time, METH_NOARGS,
     "active_time($self)\n--\n\nIts seconds up to the latest stop or read, which resets do not touch."},
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", METHOD(leave), METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef properties[] = {
    {"name", get_field, NULL, NULL, &fields[NAME]},
    {"parent", get_field, NULL, "The innermost timer running at its first start, or None.", &fields[PARENT]},
    {"level", get_field, NULL, NULL, &fields[LEVEL]},
    {"enabled", get_field, NULL, "False if its level is above its set's.", &fields[ENABLED]},
    {"running", get_field, NULL, NULL, &fields[RUNNING]},
    {"count", get_field, NULL, "Stops since it was made.", &fields[COUNT]},
    {NULL, NULL, NULL, NULL, NULL},
};

PyObject *py_timer_type(void)
{
    static PyType_Slot slots[] = {
        {Py_tp_doc, (void *)"One timer of a set. `with timer:` starts and stops it."},
        {Py_tp_dealloc, (void *)dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0, NULL}};
    static PyType_Spec spec = {
        "rankwise.timers.Timer", sizeof(timer_object), 0,
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, slots};
    static PyObject *type;
    if (!type)
        type = PyType_FromSpec(&spec);
    return type;
}

PyObject *py_wrap_timer(PyObject *capsule, rw_timer *timer)
{
    py_service *set = py_unwrap_service(PY_TIMERS, capsule);
    PyObject *type = set ? py_timer_type() : NULL;
    timer_object *self = type ? PyObject_New(timer_object, (PyTypeObject *)type) : NULL;
    if (self) {
        self->capsule = Py_NewRef(capsule);
        self->set = set;
        self->timer = timer;
    }
    return (PyObject *)self;
}
