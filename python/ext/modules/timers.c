#include "comm.h"
#include "integers.h"
#include "timer.h"

PY_HANDLE(timer_report)

/* A set's `kept` is a list of these two, so that they last as long as any of its timers. */
enum {
    KEPT_HOOK,
    KEPT_COMM
};

static int keep(py_service *set, int place, PyObject *object)
{
    if (!set->kept)
        set->kept = Py_BuildValue("[OO]", Py_None, Py_None);
    return set->kept ? PyList_SetItem(set->kept, place, Py_NewRef(object)) : -1;
}

static rw_status call_hook(void *context)
{
    const py_service *set = context;
    py_callback callback = py_enter();
    Py_XDECREF(PyObject_CallNoArgs(PyList_GetItem(set->kept, KEPT_HOOK)));
    return py_leave(callback, NULL);
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_timers_options options = RW_TIMERS_OPTIONS_INIT;
    PyObject *comm;
    int skip;
    if (!PyArg_ParseTuple(args, "O&pddO", py_to_int, &options.level, &skip, &options.straggler_ratio,
                          &options.straggler_margin_s, &comm) ||
        !py_to_optional_comm(comm, &options.comm))
        return NULL;
    options.skip_level_1_barriers = skip;
    rw_timers *timers;
    rw_status status = rw_timers_create(&options, &timers);
    PyObject *capsule = py_own_service(PY_TIMERS, status, timers);
    if (capsule && keep(py_unwrap_service(PY_TIMERS, capsule), KEPT_COMM, comm) < 0)
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *set_synchronize(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule, *hook;
    py_service *set =
        PyArg_ParseTuple(args, "OO", &capsule, &hook) ? py_unwrap_idle_service(PY_TIMERS, capsule) : NULL;
    if (!set || keep(set, KEPT_HOOK, hook) < 0)
        return NULL;
    rw_timers_set_synchronize(set->handle, hook == Py_None ? NULL : call_hook, set);
    Py_RETURN_NONE;
}

static PyObject *get(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    const char *name;
    int level;
    if (!PyArg_ParseTuple(args, "OsO&", &capsule, &name, py_to_int, &level))
        return NULL;
    const py_service *set = py_unwrap_idle_service(PY_TIMERS, capsule);
    if (!set)
        return NULL;
    rw_timer *timer;
    rw_status status = rw_timers_get(set->handle, name, level, &timer);
    return status == RW_OK ? py_wrap_timer(capsule, timer) : py_raise(status);
}

static PyObject *name_at(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    Py_ssize_t index;
    const py_service *set =
        PyArg_ParseTuple(args, "On", &capsule, &index) ? py_unwrap_service(PY_TIMERS, capsule) : NULL;
    return set ? py_from_text(rw_timer_describe(rw_timers_at(set->handle, (size_t)index)).name) : NULL;
}

/* Reads (handle, names or None, normalizer, reset). On success, free the selection's names. */
static py_service *read_selection(PyObject *fields, rw_timer_selection *selection)
{
    *selection = (rw_timer_selection)RW_TIMER_SELECTION_INIT;
    PyObject *capsule, *names;
    int reset;
    if (!PyArg_ParseTuple(fields, "OOdp", &capsule, &names, &selection->normalizer, &reset))
        return NULL;
    selection->reset = reset;
    py_service *set = py_unwrap_idle_service(PY_TIMERS, capsule);
    if (set && names != Py_None && !(selection->names = py_to_texts(names, &selection->count)))
        return NULL;
    return set;
}

static PyObject *line(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_timer_selection selection;
    py_service *set = read_selection(args, &selection);
    if (!set)
        return NULL;
    const char *text;
    set->calls++;
    rw_status status = rw_timers_line(set->handle, &selection, &text);
    set->calls--;
    PyMem_Free((void *)selection.names);
    return status == RW_OK ? py_from_text(text) : py_raise(status);
}

static rw_status store_seconds(void *dict, const char *name, double seconds)
{
    PyObject *value = PyFloat_FromDouble(seconds);
    bool stored = value && PyDict_SetItemString(dict, name, value) == 0;
    Py_XDECREF(value);
    return stored ? RW_OK : RW_ERR_NOMEM;
}

static PyObject *read_seconds(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *seconds = PyDict_New();
    rw_timer_selection selection;
    py_service *set = seconds ? read_selection(args, &selection) : NULL;
    rw_status status = RW_ERR_STATE;
    if (set) {
        set->calls++;
        status = rw_timers_read(set->handle, &selection, store_seconds, seconds);
        set->calls--;
        PyMem_Free((void *)selection.names);
    }
    if (status == RW_OK)
        return seconds;
    Py_XDECREF(seconds);
    return py_raise(status);
}

static PyObject *place(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const py_service *set = py_unwrap_service(PY_TIMERS, capsule);
    if (!set)
        return NULL;
    const rw_comm *comm = rw_timers_comm(set->handle);
    if (!comm)
        Py_RETURN_NONE;
    return Py_BuildValue("ii", rw_comm_rank(comm), rw_comm_size(comm));
}

static PyObject *barrier(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_service *set = py_unwrap_idle_service(PY_TIMERS, capsule);
    if (!set)
        return NULL;
    rw_comm *comm = rw_timers_comm(set->handle);
    rw_status status = RW_OK;
    if (comm)
        PY_SERVICE_WITHOUT_GIL(set, status, rw_comm_barrier(comm, "reading the timers"));
    return py_none_or_raise(status);
}

static PyObject *report(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_timer_selection selection;
    py_service *set = read_selection(args, &selection);
    if (!set)
        return NULL;
    rw_timers *timers = set->handle;
    rw_timer_report *made;
    rw_status status;
    PY_SERVICE_WITHOUT_GIL(set, status, rw_timers_report(timers, &selection, &made));
    PyMem_Free((void *)selection.names);
    return py_own_timer_report(status, made);
}

static PyObject *from_double(const void *item)
{
    return PyFloat_FromDouble(*(const double *)item);
}

static PyObject *summary_at(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_timer_report *made;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "O&n", py_to_timer_report, &made, &index))
        return NULL;
    const rw_timer_summary *row = rw_timer_report_at(made, (size_t)index);
    if (!row)
        Py_RETURN_NONE;
    return Py_BuildValue(
        "siiddddiiNN", row->name, row->depth, row->ranks, row->min_s, row->max_s, row->mean_s, row->median_s,
        row->min_rank, row->max_rank,
        py_from_array(row->rank_s, (size_t)rw_timer_report_world_size(made), sizeof(double), from_double),
        py_from_array(row->stragglers, (size_t)row->straggler_count, sizeof(int), py_from_int));
}

static PyObject *report_text(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_timer_report *made;
    int style;
    if (!PyArg_ParseTuple(args, "O&i", py_to_timer_report, &made, &style))
        return NULL;
    char *text;
    rw_status status = rw_timer_report_text(made, (rw_report_style)style, &text);
    return py_take_text(status, text);
}

/* The base of Timers, so that timers("name") finds a known timer without running Python. Any other call goes
 * to the subclass's _find(). */
typedef struct table_object {
    PyObject ob_base;
    PyObject *by_name;
} table_object;

static PyObject *call_table(PyObject *object, PyObject *args, PyObject *keywords)
{
    table_object *self = (table_object *)object;
    if (!self->by_name && !(self->by_name = PyDict_New()))
        return NULL;
    PyObject *name = !keywords && PyTuple_Size(args) == 1 ? PyTuple_GetItem(args, 0) : NULL;
    PyObject *timer = name ? PyDict_GetItemWithError(self->by_name, name) : NULL;
    if (timer || PyErr_Occurred())
        return Py_XNewRef(timer);
    PyObject *find = PyObject_GetAttrString(object, "_find");
    timer = find ? PyObject_Call(find, args, keywords) : NULL;
    Py_XDECREF(find);
    if (timer && name && PyDict_SetItem(self->by_name, name, timer) < 0)
        Py_CLEAR(timer);
    return timer;
}

static void dealloc_table(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(((table_object *)self)->by_name);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *table_type(void)
{
    static PyType_Slot slots[] = {
        {Py_tp_call, (void *)call_table}, {Py_tp_dealloc, (void *)dealloc_table}, {0, NULL}};
    static PyType_Spec spec = {"rankwise.timers.Table", sizeof(table_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    static PyObject *type;
    if (!type)
        type = PyType_FromSpec(&spec);
    return type;
}

/* The module's classes, made at their first use. */
static PyObject *get_class(PyObject *Py_UNUSED(module), PyObject *name)
{
    if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "Timer") == 0)
        return Py_XNewRef(py_timer_type());
    if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "Table") == 0)
        return Py_XNewRef(table_type());
    PyErr_SetObject(PyExc_AttributeError, name);
    return NULL;
}

PyMethodDef py_timers_methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"set_synchronize", set_synchronize, METH_VARARGS, NULL},
    {"get", get, METH_VARARGS, NULL},
    {"name_at", name_at, METH_VARARGS, NULL},
    {"line", line, METH_VARARGS, NULL},
    {"read", read_seconds, METH_VARARGS, NULL},
    {"barrier", barrier, METH_O, NULL},
    {"place", place, METH_O, NULL},
    {"report", report, METH_VARARGS, NULL},
    {"summary_at", summary_at, METH_VARARGS, NULL},
    {"report_text", report_text, METH_VARARGS, NULL},
    {"__getattr__", get_class, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
