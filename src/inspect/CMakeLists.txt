rw_require(hwloc libhwloc-dev)
rw_require(jansson libjansson-dev)
rw_room(inspect SOURCES compare.c diff.c diff_report.c doctor.c hardware.c job.c report.c software.c MODULES hwloc jansson)
