/* rankwise._core: one submodule for each file in rooms/. */
#include "binding.h"

#define ENTRY(name) extern PyMethodDef py_##name##_methods[];
#include "rooms.inc"
#undef ENTRY

static int add_room(PyObject *core, const char *name, const char *full_name, PyMethodDef *methods)
{
    PyObject *room = PyImport_AddModule(full_name);
    if (!room || PyModule_AddFunctions(room, methods) < 0)
        return -1;
    return PyModule_AddObjectRef(core, name, room);
}

static int add_rooms(PyObject *core)
{
#define ENTRY(name)                                                                                          \
    if (add_room(core, #name, "rankwise._core." #name, py_##name##_methods) < 0)                             \
        return -1;
#include "rooms.inc"
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)add_rooms}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "rankwise._core", .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    return PyModuleDef_Init(&definition);
}
