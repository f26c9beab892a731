/* Descriptions cross as tuples, in the order of the fields of rankwise.hw's classes. */
#include "integers.h"

#include <rankwise/hw.h>

PY_HANDLE(topology)
PY_HANDLE(plan)

static PyObject *known(int number)
{
    return number == RW_UNKNOWN ? Py_NewRef(Py_None) : PyLong_FromLong(number);
}

static PyObject *text(const char *value)
{
    return py_from_text(value && *value ? value : NULL);
}

static PyObject *answer(rw_answer value)
{
    return value == RW_ANSWER_UNKNOWN ? Py_NewRef(Py_None) : PyBool_FromLong(value == RW_ANSWER_YES);
}

static PyObject *from_gpu(const void *item)
{
    const rw_gpu *gpu = *(const rw_gpu *const *)item;
    PyObject *capability = gpu->compute_major == RW_UNKNOWN
                               ? Py_NewRef(Py_None)
                               : Py_BuildValue("ii", gpu->compute_major, gpu->compute_minor);
    PyObject *memory =
        gpu->memory_bytes ? PyLong_FromUnsignedLongLong(gpu->memory_bytes) : Py_NewRef(Py_None);
    return Py_BuildValue("sNNNNNNNNNNN", gpu->vendor, text(gpu->name), text(gpu->uuid),
                         text(gpu->pci_address), text(gpu->architecture), memory, capability,
                         answer(gpu->fp8), known(gpu->links), PyBool_FromLong(gpu->mig_enabled),
                         PyBool_FromLong(gpu->is_mig_instance), text(gpu->problem));
}

static PyObject *from_warning(const void *item)
{
    const rw_warning *warning = item;
    return Py_BuildValue("Ns", text(warning->message), warning->remedy);
}

static PyObject *from_gpus(const rw_gpus *gpus)
{
    return Py_BuildValue(
        "NNNNN(NN)(NN)N", py_from_array(gpus->visible, (size_t)gpus->visible_count, sizeof(void *), from_gpu),
        py_from_array(gpus->installed, (size_t)gpus->installed_count, sizeof(void *), from_gpu),
        text(gpus->source), text(gpus->driver_version), known(gpus->cuda_version),
        answer(gpus->peer_to_peer.answer), text(gpus->peer_to_peer.reason), answer(gpus->infiniband.answer),
        text(gpus->infiniband.reason),
        py_from_array(gpus->warnings, gpus->warning_count, sizeof(rw_warning), from_warning));
}

static PyObject *from_numa_node(const void *item)
{
    const rw_numa_node *node = item;
    return Py_BuildValue("iKsN", node->number, (unsigned long long)node->memory_bytes, node->cpu_list,
                         PyBool_FromLong(node->is_gpu_memory));
}

static PyObject *from_binding(const void *item)
{
    const rw_binding *binding = *(const rw_binding *const *)item;
    return Py_BuildValue(
        "NNNNNiiNNs", known(binding->local_rank), known(binding->gpu_ordinal), text(binding->gpu_address),
        py_from_array(binding->cpus, (size_t)binding->cpu_count, sizeof(int), py_from_int),
        py_from_array(binding->numa_nodes, (size_t)binding->numa_node_count, sizeof(int), py_from_int),
        binding->core_count, binding->threads, PyBool_FromLong(binding->shares_cores),
        PyBool_FromLong(binding->far_from_gpu), binding->outcome);
}

/* Converters for "O&". A path is bytes or None, and is borrowed. */
static int to_path(PyObject *object, void *out)
{
    return object == Py_None || py_to_bytes(object, out);
}

static int to_strategy(PyObject *object, void *out)
{
    const char *name;
    if (!PyArg_Parse(object, "z", &name))
        return 0;
    rw_status status = name ? rw_bind_strategy_parse(name, out) : RW_OK;
    return status == RW_OK || py_raise(status);
}

static PyObject *list_gpus(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_gpus_options options = RW_GPUS_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&O&", to_path, &options.nvml_library, to_path, &options.root))
        return NULL;
    rw_gpus *gpus;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_gpus_create(&options, &gpus));
    PyObject *result = status == RW_OK ? from_gpus(gpus) : py_raise(status);
    rw_gpus_destroy(gpus);
    return result;
}

static PyObject *load_topology(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&zz", to_path, &options.xml_path, &options.synthetic, &options.cpu_list))
        return NULL;
    rw_topology *topology;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_topology_create(&options, &topology));
    if (status != RW_OK)
        return py_raise(status);
    PyObject *facts = Py_BuildValue("NNiiisNN", PyBool_FromLong(topology->is_this_machine),
                                    text(topology->cpu_model), topology->socket_count, topology->core_count,
                                    topology->cpu_count, topology->allowed_cpu_list,
                                    py_from_array(topology->numa_nodes, (size_t)topology->numa_node_count,
                                                  sizeof(rw_numa_node), from_numa_node),
                                    from_gpus(topology->gpus));
    return Py_BuildValue("NN", py_own_topology(status, topology), facts);
}

static PyObject *create_plan(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_topology *topology;
    int ranks;
    rw_bind_strategy strategy = RW_BIND_DEFAULT;
    if (!PyArg_ParseTuple(args, "O&iO&", py_to_topology, &topology, &ranks, to_strategy, &strategy))
        return NULL;
    rw_plan *plan;
    rw_status status = rw_plan_create(topology, ranks, strategy, &plan);
    if (status != RW_OK)
        return py_raise(status);
    PyObject *bindings = py_from_array(plan->ranks, (size_t)plan->rank_count, sizeof(void *), from_binding);
    return Py_BuildValue("NN", py_own_plan(status, plan), bindings);
}

static PyObject *apply_plan(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_plan *plan;
    int local_rank;
    if (!PyArg_ParseTuple(args, "O&i", py_to_plan, &plan, &local_rank))
        return NULL;
    return py_none_or_raise(rw_plan_apply(plan, local_rank));
}

static PyObject *bind_process(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_bind_options options = RW_BIND_OPTIONS_INIT;
    int again, override_launcher;
    if (!PyArg_ParseTuple(args, "O&iipp", to_strategy, &options.strategy, &options.local_rank,
                          &options.local_world_size, &again, &override_launcher))
        return NULL;
    options.again = again;
    options.override_launcher = override_launcher;
    rw_binding *binding;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_bind(&options, &binding));
    PyObject *result = status == RW_OK ? from_binding(&binding) : py_raise(status);
    rw_free(binding);
    return result;
}

PyMethodDef py_hw_methods[] = {
    {"list_gpus", list_gpus, METH_VARARGS, NULL},     {"load_topology", load_topology, METH_VARARGS, NULL},
    {"create_plan", create_plan, METH_VARARGS, NULL}, {"apply_plan", apply_plan, METH_VARARGS, NULL},
    {"bind", bind_process, METH_VARARGS, NULL},       {NULL, NULL, 0, NULL},
};
