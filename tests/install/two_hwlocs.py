"""Uses rankwise and the machine's hwloc in one process, the latter loaded globally, as MPI loads it.

python two_hwlocs.py rankwise|hwloc XML    the first argument says which is loaded first
"""

import ctypes
import sys
from pathlib import Path

first, xml = sys.argv[1:]


def use_rankwise():
    from rankwise import hw

    assert hw.Topology().socket_count >= 1
    assert hw.Topology(xml=xml).socket_count == 2


def use_hwloc():
    hwloc = ctypes.CDLL("libhwloc.so.15", ctypes.RTLD_GLOBAL)
    topology = ctypes.c_void_p()
    assert hwloc.hwloc_topology_init(ctypes.byref(topology)) == 0
    assert hwloc.hwloc_topology_set_xml(topology, xml.encode()) == 0
    assert hwloc.hwloc_topology_load(topology) == 0
    assert hwloc.hwloc_topology_get_depth(topology) > 2


if first == "rankwise":
    sys.setdlopenflags(sys.getdlopenflags() | ctypes.RTLD_GLOBAL)
    use_rankwise()
    assert "hwloc" not in Path("/proc/self/maps").read_text().replace(sys.prefix, "")
for _ in range(2):
    use_hwloc()
    use_rankwise()
