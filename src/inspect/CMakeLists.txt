rw_require(hwloc libhwloc-dev)
rw_require(jansson libjansson-dev)
rw_room(inspect SOURCES compare.c doctor.c hardware.c report.c software.c MODULES hwloc jansson)
