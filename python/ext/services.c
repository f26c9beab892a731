#include "services.h"

#include "integers.h"

#include <stdlib.h>
#include <time.h>

#define RECALL_PATIENCE_MS 30000

static const struct {
    const char *type_name, *noun;
} kinds[PY_SERVICE_KINDS] = {
    [PY_OPTIONS] = {"rw_options", "options"},
    [PY_TIMERS] = {"rw_timers", "timers"},
    [PY_TENSORBOARD] = {"rw_tensorboard", "TensorBoard writer"},
    [PY_SCRATCH] = {"rw_scratch", "scratch buffers"},
};

static void destroy_handle(py_service_kind kind, void *handle)
{
    if (kind == PY_OPTIONS)
        rw_options_destroy(handle);
    else if (kind == PY_TIMERS)
        rw_timers_destroy(handle);
    else if (kind == PY_TENSORBOARD)
        rw_tensorboard_destroy(handle);
    else
        rw_scratch_destroy(handle);
}

static void destroy_service(void *pointer)
{
    py_service *service = pointer;
    destroy_handle(service->kind, service->is_lent ? NULL : service->handle);
    Py_XDECREF(service->kept);
    free(service);
}

static PyObject *wrap(py_service_kind kind, void *handle, bool is_lent)
{
    py_service *service = malloc(sizeof *service);
    if (!service) {
        destroy_handle(kind, is_lent ? NULL : handle);
        return PyErr_NoMemory();
    }
    *service = (py_service){.handle = handle, .kind = kind, .is_lent = is_lent};
    return py_wrap_handle(service, kinds[kind].type_name, destroy_service);
}

PyObject *py_own_service(py_service_kind kind, rw_status status, void *handle)
{
    return status == RW_OK ? wrap(kind, handle, false) : py_raise(status);
}

PyObject *py_raise_recalled(const py_service *service)
{
    return py_fail(RW_ERR_STATE, "the run is closed, and its %s with it", kinds[service->kind].noun);
}

py_service *py_unwrap_service(py_service_kind kind, PyObject *capsule)
{
    py_service *service = py_unwrap_handle(capsule, kinds[kind].type_name);
    if (service && !service->handle) {
        py_raise_recalled(service);
        return NULL;
    }
    return service;
}

py_service *py_unwrap_idle_service(py_service_kind kind, PyObject *capsule)
{
    py_service *service = py_unwrap_service(kind, capsule);
    if (!service || service->calls == 0)
        return service;
    py_fail(RW_ERR_STATE, "the %s are busy in another call; give each thread its own set", kinds[kind].noun);
    return NULL;
}

int py_to_options(PyObject *capsule, void *out)
{
    const py_service *service = py_unwrap_service(PY_OPTIONS, capsule);
    *(const rw_options **)out = service ? service->handle : NULL;
    return service != NULL;
}

PyObject *py_lend_services(const rw_run *run)
{
    void *handles[PY_SERVICE_KINDS] = {(void *)rw_run_options(run), rw_run_timers(run),
                                       rw_run_tensorboard(run), rw_run_scratch(run)};
    PyObject *services = PyTuple_New(PY_SERVICE_KINDS);
    for (int kind = 0; services && kind < PY_SERVICE_KINDS; kind++) {
        PyObject *item = handles[kind] ? wrap(kind, handles[kind], true) : Py_NewRef(Py_None);
        if (!item || PyTuple_SetItem(services, kind, item) < 0)
            Py_CLEAR(services);
    }
    return services;
}

static py_service *lent(PyObject *services, py_service_kind kind)
{
    PyObject *capsule = PyTuple_GetItem(services, kind);
    return capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, kinds[kind].type_name);
}

void py_relend_options(PyObject *services, const rw_run *run)
{
    lent(services, PY_OPTIONS)->handle = (void *)rw_run_options(run);
}

static bool wait_until_idle(const py_service *service)
{
    for (int waited_ms = 0; service->calls > 0 && waited_ms < RECALL_PATIENCE_MS; waited_ms++) {
        PyThreadState *thread = PyEval_SaveThread();
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        PyEval_RestoreThread(thread);
    }
    return service->calls == 0;
}

int py_recall_services(PyObject *services)
{
    for (int kind = 0; kind < PY_SERVICE_KINDS; kind++)
        if (lent(services, kind))
            lent(services, kind)->handle = NULL;
    for (int kind = 0; kind < PY_SERVICE_KINDS; kind++) {
        const py_service *service = lent(services, kind);
        if (service && !wait_until_idle(service)) {
            py_fail(RW_ERR_STATE, "the run cannot close while a call is using its %s",
                    kinds[service->kind].noun);
            return -1;
        }
    }
    return 0;
}

static int to_text(PyObject *object, void *out)
{
    return PyArg_Parse(object, "s", out);
}

const char **py_to_texts(PyObject *tuple, size_t *count)
{
    int length;
    const char **texts = py_to_array(tuple, sizeof *texts, to_text, &length);
    *count = (size_t)length;
    return texts;
}

PyObject *py_take_text(rw_status status, char *text)
{
    if (status != RW_OK)
        return py_raise(status);
    PyObject *result = py_from_text(text);
    rw_free(text);
    return result;
}
