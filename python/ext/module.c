/* rankwise._core: one submodule for each file in modules/. */
#include "binding.h"

#define ENTRY(name) extern PyMethodDef py_##name##_methods[];
#include "modules.inc"
#undef ENTRY

static int add_module(PyObject *core, const char *name, const char *full_name, PyMethodDef *methods)
{
    PyObject *module = PyImport_AddModule(full_name);
    if (!module || PyModule_AddFunctions(module, methods) < 0)
        return -1;
    return PyModule_AddObjectRef(core, name, module);
}

static int add_modules(PyObject *core)
{
#define ENTRY(name)                                                                                          \
    if (add_module(core, #name, "rankwise._core." #name, py_##name##_methods) < 0)                           \
        return -1;
#include "modules.inc"
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)add_modules}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "rankwise._core", .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    return PyModuleDef_Init(&definition);
}
