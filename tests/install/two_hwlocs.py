"""Uses rankwise and the machine's hwloc in one process, both loaded globally, as MPI loads its own.

python two_hwlocs.py rankwise|hwloc XML    the first argument says which is loaded first
"""

import ctypes
import sys
from pathlib import Path

first, xml = sys.argv[1:]
sys.setdlopenflags(sys.getdlopenflags() | ctypes.RTLD_GLOBAL)


def mapped():
    return {line.rpartition("/")[2] for line in Path("/proc/self/maps").read_text().splitlines()}


def use_rankwise():
    from rankwise import hw

    machine, recorded = hw.Topology(), hw.Topology(xml=xml)
    assert (machine.is_this_machine, recorded.socket_count) == (True, 2)
    return machine, recorded


if first == "rankwise":
    use_rankwise()
    assert not [name for name in mapped() if name.startswith("libhwloc")]
hwloc = ctypes.CDLL("libhwloc.so.15", ctypes.RTLD_GLOBAL)

# The machine's hwloc plug-ins could load now, bound to the wrong hwloc, and would stay while a topology does.
ours = use_rankwise()
assert not [name for name in mapped() if name.startswith("hwloc_")]

theirs = ctypes.c_void_p()
assert hwloc.hwloc_topology_init(ctypes.byref(theirs)) == 0
assert hwloc.hwloc_topology_set_xml(theirs, xml.encode()) == 0
assert hwloc.hwloc_topology_load(theirs) == 0
del ours
use_rankwise()
assert hwloc.hwloc_topology_get_depth(theirs) > 2
hwloc.hwloc_topology_destroy(theirs)
